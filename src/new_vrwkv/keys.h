// The keys of new-vrwkv's config files, which it reads with yacs, and the flags of its main.py that set them.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/sources.h"

namespace keel::new_vrwkv {

struct Key {
  enum class Use : std::uint8_t {
    kCopied,     ///< Its value is that of `native`
    kComputed,   ///< It takes part in one of the translation's rules
    kVmamba,     ///< Only VMamba reads it, as the option `native` if there is one
    kAutomatic,  ///< Keel decides this by itself
    kUnused,     ///< It never reached these models
  };

  std::string_view name;
  Use use = Use::kUnused;
  /// new-vrwkv's default. Empty where Keel's own will do.
  std::string_view default_value;
  /// Keel's key of the same meaning.
  std::string_view native;
};

std::span<const Key> all_keys();

/// Null if new-vrwkv has no such key.
const Key* find_key(std::string_view name);

/// Whether a key is spelt as new-vrwkv's are: its first part is in capitals.
bool is_yacs_key(std::string_view name);

/// Whether this names a YAML file with such keys. Throws InputError for a file that is no YAML.
bool is_yacs_file(const std::string& name);

/// Adds an assignment to a key of new-vrwkv's or of Keel's. Throws InputError for an unknown key.
void assign(config::Assignments& assignments, const std::string& key, const config::Assignment& assignment);

/// All that such a file assigns, itself or through BASE. Throws InputError.
config::Assignments read_yacs_file(const std::string& name);

struct Flag {
  std::string_view name;
  /// The key that it sets. Without one, it is known by its own name.
  std::string_view key;
  /// The name of its value, such as "FILE", or empty.
  std::string_view takes;
  /// Empty for a flag that is only accepted.
  std::string_view help;
  /// What a flag that takes nothing sets.
  std::string_view sets = "true";

  /// The name with dashes and with underscores, separated by a comma.
  [[nodiscard]] std::string spellings() const;
};

std::span<const Flag> all_flags();

/// The flags of new-vrwkv that a command line has.
struct Flags {
  /// The values by Flag::name.
  std::map<std::string, std::string> values;
  /// The words after --opts.
  std::vector<std::string> opts;

  /// Moves those words out of `command`, since a parser of flags would split one such as [2,2].
  void take_opts(std::vector<std::string>& command);

  /// The pairs of --opts, then the other flags but --cfg. Throws InputError.
  [[nodiscard]] config::Assignments assignments() const;
};

}  // namespace keel::new_vrwkv

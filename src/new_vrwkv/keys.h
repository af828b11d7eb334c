// The keys of new-vrwkv's config files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "config/sources.h"

namespace keel::new_vrwkv {

struct Key {
  enum class Use : std::uint8_t {
    kCopied,    ///< Its value is that of `native`
    kComputed,  ///< It takes part in one of the translation's rules
    kNeedless,  ///< Keel decides this by itself
    kIdle,      ///< It never reached these models
  };

  std::string_view name;
  Use use = Use::kIdle;
  /// new-vrwkv's. Empty where Keel's own will do.
  std::string_view default_value;
  std::string_view native;
};

std::span<const Key> all_keys();

/// Null if new-vrwkv has no such key.
const Key* find_key(std::string_view name);

/// Whether a key is spelt as new-vrwkv's are: its first part is in capitals.
bool is_their_spelling(std::string_view name);

/// Whether this names a YAML file with such keys. Throws InputError for a file that is no YAML.
bool is_their_file(const std::string& name);

/// Adds an assignment to a key of theirs, or of Keel's. Throws InputError for an unknown key.
void assign(config::Assignments& assignments, const std::string& key, const config::Assignment& assignment);

/// All that such a file assigns, itself or through BASE. Throws InputError.
config::Assignments read_their_file(const std::string& name);

}  // namespace keel::new_vrwkv

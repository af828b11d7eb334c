// The flags of new-vrwkv's main.py.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/sources.h"

namespace keel::new_vrwkv {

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

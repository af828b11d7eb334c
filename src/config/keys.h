// The declarations of keel/settings.h as a table, by dotted name.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>
#include <vector>

#include "config/value.h"
#include "keel/settings.h"

namespace keel::config {

struct Key {
  std::string name;
  std::string help;
  /// The values that it takes, in words: "a number above 0, or null".
  std::string expected;
  bool neutral = false;

  /// False, with nothing changed, if the value is not as expected.
  bool set(Settings& settings, const RawValue& raw) const;
  [[nodiscard]] nlohmann::ordered_json get(const Settings& settings) const;
  /// As it would be typed after KEY=.
  [[nodiscard]] std::string text(const Settings& settings) const;
};

/// In the order of their declaration.
const std::vector<Key>& all_keys();

/// Null if there is no such key.
const Key* find_key(std::string_view name);

bool is_section(std::string_view name);

/// Whether one of the `names` is the key, or its section with a dot, such as "augment.".
bool is_among(std::string_view key, const std::vector<std::string>& names);

/// What to tell someone who typed a key that does not exist.
std::string suggest_key(std::string_view name);

}  // namespace keel::config

// Every setting as a table, by dotted name: those of keel/settings.h, and the options that architectures declare.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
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
  /// The words that it takes, for completion.
  std::vector<std::string> choices;
  bool is_path = false;
  /// For an option, the architecture that declares it. Several may declare one name, and each has a Key.
  std::string arch;
  std::optional<Option> option;

  /// False for an option of another architecture than model.arch.
  [[nodiscard]] bool applies_to(const Settings& settings) const { return !option || arch == settings.model.arch; }
  /// Returns false, with nothing changed, if the value is not as expected.
  bool set(Settings& settings, const RawValue& raw) const;
  /// An option's value is null unless model.arch declares one of that name.
  [[nodiscard]] nlohmann::ordered_json get(const Settings& settings) const;
  [[nodiscard]] nlohmann::ordered_json default_value() const;
  /// The value as it would be typed after KEY=.
  [[nodiscard]] std::string text(const Settings& settings) const;
};

/// In the order of their declaration. The options are the last keys of the section `model`.
const std::vector<Key>& all_keys();

/// Null if there is no such key. Of several options with that name, it prefers that of `arch`.
const Key* find_key(std::string_view name, std::string_view arch = {});

/// Returns false if no key of that name takes the value. The architecture may not be known yet, since weights can name
/// it, so `check_options` makes the final check of an option.
bool set_key(Settings& settings, std::string_view name, const RawValue& raw);

/// Adds the key model.NAME. Throws Error if the name is taken or malformed, or the default breaks the rule.
void declare_option(const std::string& arch, const Option& option);

/// Finds an option that is set although model.arch does not declare it, or whose value it does not take.
std::optional<SettingProblem> check_options(const ModelSettings& model);

bool is_section(std::string_view name);

/// Whether one of the `names` is the key, or its section with a dot, such as "augment.".
bool is_among(std::string_view key, const std::vector<std::string>& names);

/// What to tell someone who typed a key that does not exist.
std::string suggest_key(std::string_view name);

}  // namespace keel::config

// The settings of one command, resolved from the defaults, a config file and the command line.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "config/sources.h"
#include "keel/error.h"
#include "keel/settings.h"

namespace keel::config {

/// Resolved settings that remember where each one was given, so that an error can point there.
class Config {
 public:
  /// Applies the defaults, a file or preset with its bases, `more`, and the KEY=VALUE overrides. Throws InputError.
  explicit Config(const std::optional<std::string>& file_or_preset = {}, const std::vector<std::string>& overrides = {},
                  const Assignments& more = {});

  // These carry the config to another process, which then reads no file. Inherited values are left out.
  [[nodiscard]] nlohmann::json freeze() const;
  static Config thaw(const nlohmann::json& frozen);

  [[nodiscard]] const Settings& settings() const { return settings_; }

  /// Returns null for a key that was left to its default, or inherited.
  [[nodiscard]] const Origin* origin(const std::string& key) const;

  /// Whether the user has left the key to its default or to a preset.
  [[nodiscard]] bool is_unchosen(const std::string& key) const;
  /// Whether `key` comes from a weaker source than `other`. The command line is stronger than a file, and that than a
  /// preset or the defaults.
  [[nodiscard]] bool yields_to(const std::string& key, const std::string& other) const;

  /// Takes `keys` from other settings, wherever they were given.
  void replace(const Settings& other, const std::vector<std::string>& keys);

  /// Takes `keys` from other settings, such as those stored with weights, wherever the user left them open.
  void inherit(const Settings& other, const std::vector<std::string>& keys);

  /// Gives model.classes a value if it has none.
  void resolve_classes(std::int64_t classes) { settings_.model.classes = settings_.model.classes.value_or(classes); }

  [[nodiscard]] InputError error(const SettingProblem& problem) const;

 private:
  /// The config of a run that was moved or copied goes on with the folder in which it lies.
  void follow_run(const std::string& file);
  void check_combinations() const;

  Assignments assignments_;
  Settings settings_;
};

/// Whether the run distils features, so that its model has no head.
inline bool matches_features(const Settings& settings) {
  return settings.distill.teacher && settings.distill.method == "features";
}

}  // namespace keel::config

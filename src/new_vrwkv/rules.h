// From new-vrwkv's keys to Keel's, as far as that needs no look at the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/sources.h"
#include "keel/error.h"
#include "keel/settings.h"

namespace keel::new_vrwkv {

/// Typed access to the assignments of new-vrwkv's keys. A value that does not suit throws InputError.
class Given {
 public:
  explicit Given(config::Assignments assignments = {}) : assignments_(std::move(assignments)) {}

  [[nodiscard]] const config::Assignments& all() const { return assignments_; }
  [[nodiscard]] bool has(const std::string& key) const { return assignments_.contains(key); }
  /// Empty if it is not given, or is None.
  [[nodiscard]] std::string text(const std::string& key) const;
  [[nodiscard]] bool is_typed(const std::string& key) const {
    return has(key) && assignments_.at(key).origin.kind == config::Origin::Kind::kCommandLine;
  }
  [[nodiscard]] std::optional<bool> boolean(const std::string& key) const;
  [[nodiscard]] std::optional<std::int64_t> count(const std::string& key) const;
  /// The first of the keys that was given by the strongest source.
  [[nodiscard]] std::string strongest(const std::vector<std::string>& keys) const;

  /// An assignment to one of Keel's keys, whose errors point to where `key` was given.
  [[nodiscard]] config::Assignment copy(const std::string& key) const;
  [[nodiscard]] config::Assignment derive(const std::string& key, const std::string& value) const;
  [[nodiscard]] InputError error(const std::string& key, const std::string& fix) const;

 private:
  config::Assignments assignments_;
};

/// Translates the keys, apart from the batch and the run folder. Throws InputError.
config::Assignments native_assignments(const Given& given);

/// Adds the rest, whose meaning depends on the model and the schedule that all sources of settings come to.
void add_dependent_assignments(const Given& given, const Settings& settings, config::Assignments& native);

/// Names, once, the given keys that have no counterpart.
void log_unused(const Given& given, const Settings& settings);

}  // namespace keel::new_vrwkv

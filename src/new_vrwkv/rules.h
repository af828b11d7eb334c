// From new-vrwkv's keys to Keel's, as far as that needs no look at the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/sources.h"
#include "keel/error.h"

namespace keel::new_vrwkv {

/// Typed access to assignments of their keys. A value that does not suit throws InputError.
class Given {
 public:
  explicit Given(config::Assignments assignments = {}) : assignments_(std::move(assignments)) {}

  [[nodiscard]] const config::Assignments& all() const { return assignments_; }
  [[nodiscard]] bool has(const std::string& key) const { return assignments_.contains(key); }
  /// Empty if it is not given, or is None.
  [[nodiscard]] std::string text(const std::string& key) const;
  [[nodiscard]] std::optional<bool> truth(const std::string& key) const;
  [[nodiscard]] std::optional<std::int64_t> count(const std::string& key) const;

  /// An assignment to one of Keel's keys, whose errors point to where `key` was given.
  [[nodiscard]] config::Assignment copy(const std::string& key) const;
  [[nodiscard]] config::Assignment derive(const std::string& key, const std::string& value) const;
  [[nodiscard]] InputError error(const std::string& key, const std::string& fix) const;

 private:
  config::Assignments assignments_;
};

/// Without the batch and the run folder. Throws InputError.
config::Assignments native_assignments(const Given& given);

/// Names, once, the given keys that have no counterpart.
void log_unused(const Given& given);

}  // namespace keel::new_vrwkv

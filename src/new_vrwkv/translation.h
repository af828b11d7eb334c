// A command line in new-vrwkv's terms, in Keel's, or in both, as Keel's settings. docs/new-vrwkv.md has the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "new_vrwkv/keys.h"

namespace keel::new_vrwkv {

/// Typed access to the assignments of new-vrwkv's keys. A value that does not suit throws InputError.
class Given {
 public:
  explicit Given(config::Assignments assignments = {}) : assignments_(std::move(assignments)) {}

  [[nodiscard]] const config::Assignments& all() const { return assignments_; }
  [[nodiscard]] bool has(const std::string& key) const { return assignments_.contains(key); }
  /// Empty if it is not given, or is None.
  [[nodiscard]] std::string text(const std::string& key) const;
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

class Translation {
 public:
  enum class Task : std::uint8_t { kTrain, kEvaluate, kMeasureThroughput };

  /// A command line with nothing of new-vrwkv's comes out as config::Config would read it. Throws InputError.
  Translation(std::optional<std::string> file_or_preset, const Flags& flags, const std::vector<std::string>& overrides);

  [[nodiscard]] Task task() const { return task_; }

  /// Logs what the batch and the rates come to, and the keys that are left unused.
  void announce() const;
  [[nodiscard]] const config::Config& config() const { return config_; }

  /// For kEvaluate: the arguments with which `keel eval` does that. Throws InputError if there are no weights.
  [[nodiscard]] std::vector<std::string> arguments_of_eval() const;
  /// The batch that kMeasureThroughput times.
  [[nodiscard]] std::int64_t batch_of_one_process() const;

 private:
  /// Reads the recipe, if there is one, and lays the command line's keys over it.
  void gather(config::Assignments typed);
  void resolve();
  void choose_folder();
  void choose_start();
  void choose_batch();
  void limit_memory();

  /// Keel's own config, if the recipe is not new-vrwkv's.
  std::optional<std::string> file_or_preset_;
  std::vector<std::string> overrides_;
  Given given_;
  bool has_scaled_rates_ = false;
  Task task_ = Task::kTrain;
  std::int64_t processes_ = 1;
  config::Assignments native_;
  config::Config config_;
};

}  // namespace keel::new_vrwkv

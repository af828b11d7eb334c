// How far a run has come: with the tensors and the settings, all that a resume needs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace keel::train {

struct Progress {
  /// Finished updates.
  std::int64_t step = 0;
  /// The next sample is number `offset` in the order of `epoch`.
  std::int64_t epoch = 0;
  std::int64_t offset = 0;
  /// The step of the last finished evaluation.
  std::int64_t evaluated_step = 0;
  std::int64_t skipped_in_a_row = 0;
  std::optional<double> best_top1;

  [[nodiscard]] std::string to_json() const;

  /// Throws io::DamagedFile, which names `file`.
  static Progress from_json(const std::string& text, const std::string& file);
};

}  // namespace keel::train

// Writes metrics.jsonl, and its copy for TensorBoard.
#pragma once

#include <cstdint>
#include <optional>

#include "core/files.h"
#include "eval/metrics.h"
#include "io/event_file.h"
#include "run/checkpoint.h"

namespace keel::train {

struct EvalRow {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  Score score;
  std::optional<Score> ema;

  /// The row as it stands in the file.
  [[nodiscard]] std::string to_json() const;
};

class MetricsFile {
 public:
  /// Drops the rows that a run will write again when it goes on from `progress`, and a last line that was cut off.
  MetricsFile(const fs::path& path, const Progress& progress);

  /// Writes a row of training, and adds the time to it.
  void write(Json row);
  void write(const EvalRow& row);

  /// The last row of an evaluation, which an earlier process may have written.
  [[nodiscard]] const std::optional<EvalRow>& last_evaluation() const { return last_evaluation_; }

 private:
  /// Returns the rows that stay.
  std::string trim(const fs::path& path, const Progress& progress);
  void append(const std::string& line);

  std::optional<EvalRow> last_evaluation_;
  io::EventFile events_;
  File file_;
};

}  // namespace keel::train

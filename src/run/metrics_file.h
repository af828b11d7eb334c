// metrics.jsonl, and its copy for TensorBoard.
#pragma once

#include <cstdint>
#include <optional>

#include "core/files.h"
#include "eval/metrics.h"
#include "io/event_file.h"
#include "run/progress.h"

namespace keel::train {

struct TrainRow {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  double loss = 0;
  double lr = 0;
  double grad_norm = 0;
  double images_per_s = 0;
  /// Where fp16 is computed in or sent.
  std::optional<double> loss_scale;
  /// On a GPU.
  std::optional<std::int64_t> peak_bytes;
  /// On the CPU.
  std::optional<std::int64_t> peak_resident_bytes;
};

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

  void write(const TrainRow& row);
  void write(const EvalRow& row);

  /// Of this process or an earlier one.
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

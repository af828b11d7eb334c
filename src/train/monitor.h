// Watches the updates: their rows in metrics.jsonl, the progress bar, and gradients that are not finite.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/progress.h"
#include "io/run_files.h"
#include "train/learner.h"
#include "train/metrics_file.h"
#include "train/timetable.h"

namespace keel::train {

/// Figures stay on the device until a row is due, so the steps in between do not wait for it.
class Monitor {
 public:
  /// Keeps `progress.skipped_in_a_row` up to date.
  Monitor(const TrainSettings& settings, const Timetable& timetable, const Learner& learner, Progress& progress,
          MetricsFile& metrics, const io::RunFiles& run);

  void count_images(std::int64_t images);

  /// Call when `progress` has advanced past the update.
  void record(const UpdateReport& report, double rate);

  /// Reads what has been recorded. Throws Error if too many updates in a row were skipped.
  void catch_up();

  /// Leaves the time since `catch_up` out of the next row's speed.
  void restart_clock() { clock_ = {}; }

 private:
  [[nodiscard]] bool row_is_due() const;
  void write_row();
  void note_skipped(std::int64_t step, const std::string& tensor);

  TrainSettings settings_;
  const Timetable& timetable_;
  const Learner& learner_;
  Progress& progress_;
  MetricsFile& metrics_;
  const io::RunFiles& run_;
  ProgressBar bar_;
  Stopwatch clock_;
  std::vector<at::Tensor> unread_;
  TrainRow latest_;
};

}  // namespace keel::train

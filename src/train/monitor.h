// Watches the updates: their rows in metrics.jsonl, the progress bar, gradients that are not finite, slow ranks and
// a slow loader.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/progress.h"
#include "run/bottlenecks.h"
#include "run/run_writer.h"
#include "train/engine.h"
#include "train/update_schedule.h"

namespace keel::train {

/// Figures stay on the device until a row is due, so the steps in between do not wait for it.
class Monitor {
 public:
  /// Keeps `progress.skipped_in_a_row` up to date. Only rank 0 has a writer.
  Monitor(const TrainSettings& settings, const dist::Group& group, const UpdateSchedule& schedule, const Engine& engine,
          run::Progress& progress, run::RunWriter* writer);

  void count_micro_batch(std::int64_t part);
  /// Call for each micro-batch. If the loader is too slow, it warns once, and the progress bar says so.
  void note_wait_for_data(double seconds, std::int64_t workers);

  // These time this rank's own work, twice in each update: before it waits for the other ranks' status, and after.
  void begin_own_work();
  void end_own_work(DeviceTimestamp moment) { ends_.push_back(std::move(moment)); }

  /// Call when `progress` has advanced past the update.
  void record(const UpdateReport& report, double rate, ImageSize size);

  /// Waits for the device, and reads what has been recorded. All ranks call it, as they do `record`. Fails if too many
  /// updates in a row were skipped.
  void catch_up();

  /// The mean loss of the updates that have been read since the last call, if there are any.
  std::optional<double> take_mean_loss();

  /// Leaves the time since `catch_up` out of the next row's speed.
  void restart_clock() { clock_ = {}; }

 private:
  /// The full-size images of the run so far, with that many images of the next update.
  [[nodiscard]] std::int64_t images_spent(std::int64_t of_next) const;
  [[nodiscard]] bool row_is_due() const;
  /// [updates, figures], with the loss of the whole batch.
  at::Tensor read_figures();
  void note_stragglers(const at::Tensor& seconds);
  void write_row();
  void note_skipped(std::int64_t step, const std::string& tensor);

  TrainSettings settings_;
  const dist::Group& group_;
  const UpdateSchedule& schedule_;
  const Engine& engine_;
  run::Progress& progress_;
  run::RunWriter* writer_;
  run::Stragglers stragglers_;
  run::DataWait data_wait_;
  /// Empty before the first batch, for which nothing could be loaded ahead.
  std::optional<Stopwatch> since_batch_;
  bool has_warned_of_wait_ = false;
  /// The images that the bar has counted. A smaller one counts by its compute, so that the time left is right.
  std::int64_t counted_;
  ProgressBar bar_;
  Stopwatch clock_;
  std::vector<at::Tensor> unread_;
  /// When this rank's own work began and ended in the unread updates.
  std::vector<DeviceTimestamp> beginnings_, ends_;
  double rate_ = 0;
  ImageSize size_;
  /// Of the updates since `take_mean_loss`.
  double loss_sum_ = 0;
  std::int64_t losses_ = 0;
  /// The row of the last update that has been read, or null.
  Json latest_;
};

}  // namespace keel::train

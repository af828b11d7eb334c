// The updates of a run: how many, on which samples, at which image size and at which rate.
#pragma once

#include <cstdint>
#include <vector>

#include "data/loader.h"
#include "data/sampler.h"
#include "optim/schedule.h"
#include "run/checkpoint.h"
#include "train/size_schedule.h"

namespace keel::train {

/// A run's length, its epochs and its rates count compute, in updates at the full image size. Under train.progressive
/// it makes more updates than that, and passes over the data more often than it has epochs.
class UpdateSchedule {
 public:
  /// For the rank that computes `share` of each batch. Requires images >= train.batch_size.
  UpdateSchedule(const Settings& settings, std::int64_t images, data::Range share, std::int64_t micro_batch,
                 std::vector<SizeStage> stages);

  void balance_classes(const data::Source& images) { sampler_.balance_classes(images); }

  [[nodiscard]] std::int64_t updates_per_epoch() const { return sampler_.updates_per_epoch(); }
  /// The run's length in full-size updates, and how many of those it has spent.
  [[nodiscard]] std::int64_t budget() const { return budget_; }
  [[nodiscard]] double spent(const run::Progress& progress) const {
    return static_cast<double>(clock(progress)) / run::kFullUpdate;
  }
  [[nodiscard]] data::Range share() const { return share_; }
  /// The number of this rank's micro-batches in the next update.
  [[nodiscard]] std::int64_t micro_batches(const run::Progress& progress) const;
  /// The most images of the full size in a pass. Applies to the work that `work_of_stage` gives from now on.
  void set_micro_batch(std::int64_t most) { micro_batch_ = most; }
  [[nodiscard]] const optim::Schedule& schedule() const { return schedule_; }

  [[nodiscard]] const std::vector<SizeStage>& stages() const { return stages_; }
  /// The stage of the next update, or the last stage if there is none.
  [[nodiscard]] const SizeStage& stage(const run::Progress& progress) const { return stages_[stage_number(progress)]; }
  /// The updates that are left in each stage, and in all.
  [[nodiscard]] std::vector<std::int64_t> updates_by_stage(const run::Progress& progress) const;
  [[nodiscard]] std::int64_t updates_left(const run::Progress& progress) const;

  /// The learning rate of the next update.
  [[nodiscard]] double rate(const run::Progress& progress) const { return schedule_.rate(spent(progress)); }
  /// The epochs of the next update, and of the last finished one.
  [[nodiscard]] std::int64_t next_epoch(const run::Progress& progress) const {
    return epoch_clock(progress) / run::kFullUpdate / updates_per_epoch();
  }
  [[nodiscard]] std::int64_t last_epoch(const run::Progress& progress) const {
    return (epoch_clock(progress) - progress.savings.last_cost) / run::kFullUpdate / updates_per_epoch();
  }
  [[nodiscard]] bool ends_epoch(const run::Progress& progress) const;
  /// Whether the last update has completed a multiple of that many full-size updates.
  [[nodiscard]] bool ends_period(const run::Progress& progress, std::int64_t updates) const;

  /// The seed of the next update's random choices.
  [[nodiscard]] std::uint64_t update_seed(const run::Progress& progress) const {
    return sampler_.sample(place(progress), 0).seed;
  }

  void advance(run::Progress& progress) const;

  /// The micro-batches of the updates that are left in the next update's stage.
  [[nodiscard]] data::Loader::Job work_of_stage(const run::Progress& progress,
                                                std::shared_ptr<const data::Source> images,
                                                const Settings& settings) const;

 private:
  /// The sampler's number for the next update. It is the step, unless the batch size changed on a resume.
  [[nodiscard]] std::int64_t place(const run::Progress& progress) const;
  /// The number of finished updates, as the run's length counts them.
  [[nodiscard]] std::int64_t count(const run::Progress& progress) const {
    return by_steps_ ? progress.step : place(progress);
  }
  // The compute that has been spent, in units of which a full-size update has run::kFullUpdate.
  [[nodiscard]] std::int64_t clock(const run::Progress& progress) const {
    return progress.savings.cost_of(count(progress));
  }
  [[nodiscard]] std::int64_t epoch_clock(const run::Progress& progress) const {
    return progress.savings.cost_of(place(progress));
  }
  /// The clock at which that stage ends.
  [[nodiscard]] std::int64_t end_of(std::size_t stage) const;
  [[nodiscard]] std::size_t stage_number(const run::Progress& progress) const;

  data::Sampler sampler_;
  std::int64_t batch_size_;
  data::Range share_;
  std::int64_t micro_batch_;
  bool by_steps_;
  std::int64_t budget_;
  optim::Schedule schedule_;
  std::vector<SizeStage> stages_;
};

}  // namespace keel::train

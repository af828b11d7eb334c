// The updates of a run: how many, on which samples, and at which rate.
#pragma once

#include <cstdint>

#include "data/loader.h"
#include "data/sampler.h"
#include "optim/schedule.h"
#include "run/checkpoint.h"

namespace keel::train {

class UpdateSchedule {
 public:
  /// For the rank that computes `share` of each batch. Requires images >= train.batch_size.
  UpdateSchedule(const Settings& settings, std::int64_t images, data::Range share, std::int64_t micro_batch);

  [[nodiscard]] std::int64_t updates_per_epoch() const { return sampler_.updates_per_epoch(); }
  [[nodiscard]] std::int64_t total_updates() const { return total_; }
  [[nodiscard]] data::Range share() const { return share_; }
  /// The number of this rank's micro-batches in each update.
  [[nodiscard]] std::int64_t micro_batches() const { return micro_batches_; }
  /// Applies to the work that `remaining_work` gives from now on.
  void set_micro_batch(std::int64_t most) { micro_batches_ = (share_.size() + most - 1) / most; }
  [[nodiscard]] const optim::Schedule& schedule() const { return schedule_; }

  [[nodiscard]] std::int64_t updates_left(const run::Progress& progress) const;
  /// The learning rate of the next update.
  [[nodiscard]] double rate(const run::Progress& progress) const { return schedule_.rate(clock(progress)); }
  /// The epochs of the next update, and of the last finished one.
  [[nodiscard]] std::int64_t next_epoch(const run::Progress& progress) const {
    return place(progress) / updates_per_epoch();
  }
  [[nodiscard]] std::int64_t last_epoch(const run::Progress& progress) const {
    return (place(progress) - 1) / updates_per_epoch();
  }
  [[nodiscard]] bool ends_epoch(const run::Progress& progress) const {
    return progress.step > 0 && progress.offset == 0;
  }

  /// The seed of the next update's random choices.
  [[nodiscard]] std::uint64_t update_seed(const run::Progress& progress) const {
    return sampler_.sample(place(progress), 0).seed;
  }

  void advance(run::Progress& progress) const;

  /// The micro-batches of all the updates that are left.
  [[nodiscard]] data::Loader::Job remaining_work(const run::Progress& progress,
                                                 std::shared_ptr<const data::Source> images,
                                                 const Settings& settings) const;

 private:
  /// The sampler's number for the next update. It is the step, unless the batch size changed on a resume.
  [[nodiscard]] std::int64_t place(const run::Progress& progress) const;
  /// The learning rate schedule's number for the next update.
  [[nodiscard]] std::int64_t clock(const run::Progress& progress) const {
    return by_steps_ ? progress.step : place(progress);
  }

  data::Sampler sampler_;
  std::int64_t batch_size_;
  data::Range share_;
  std::int64_t micro_batches_ = 1;
  bool by_steps_;
  std::int64_t total_;
  optim::Schedule schedule_;
};

}  // namespace keel::train

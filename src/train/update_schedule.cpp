#include "train/update_schedule.h"

#include <algorithm>
#include <utility>

namespace keel::train {

UpdateSchedule::UpdateSchedule(const Settings& settings, std::int64_t images, data::Range share,
                               std::int64_t micro_batch)
    : sampler_(images, settings),
      batch_size_(settings.train.batch_size),
      share_(share),
      by_steps_(settings.train.steps.has_value()),
      total_(settings.train.steps.value_or(settings.train.epochs * updates_per_epoch())),
      schedule_(settings, updates_per_epoch(), total_) {
  set_micro_batch(micro_batch);
}

std::int64_t UpdateSchedule::place(const run::Progress& progress) const {
  return (progress.epoch * updates_per_epoch()) + std::min(progress.offset / batch_size_, updates_per_epoch() - 1);
}

std::int64_t UpdateSchedule::updates_left(const run::Progress& progress) const {
  return std::max<std::int64_t>(total_ - clock(progress), 0);
}

void UpdateSchedule::advance(run::Progress& progress) const {
  const std::int64_t next = place(progress) + 1;
  ++progress.step;
  progress.epoch = next / updates_per_epoch();
  progress.offset = next % updates_per_epoch() * batch_size_;
}

data::Loader::Job UpdateSchedule::remaining_work(const run::Progress& progress,
                                                 std::shared_ptr<const data::Source> images,
                                                 const Settings& settings) const {
  return data::Loader::Job::for_training(
      std::move(images), settings, updates_left(progress) * micro_batches_,
      [sampler = sampler_, first = place(progress), share = share_, parts = micro_batches_](std::int64_t batch) {
        return sampler.sample_batch(first + (batch / parts), share.part(batch % parts, parts));
      });
}

}  // namespace keel::train

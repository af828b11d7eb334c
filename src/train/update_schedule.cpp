#include "train/update_schedule.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace keel::train {

UpdateSchedule::UpdateSchedule(const Settings& settings, std::int64_t images, data::Range share,
                               std::int64_t micro_batch, std::vector<SizeStage> stages)
    : sampler_(images, settings),
      batch_size_(settings.train.batch_size),
      share_(share),
      micro_batch_(micro_batch),
      by_steps_(settings.train.steps.has_value()),
      budget_(settings.train.steps.value_or(settings.train.epochs * updates_per_epoch())),
      schedule_(settings, updates_per_epoch(), budget_),
      stages_(std::move(stages)) {}

std::int64_t UpdateSchedule::place(const run::Progress& progress) const {
  return (progress.epoch * updates_per_epoch()) + std::min(progress.offset / batch_size_, updates_per_epoch() - 1);
}

std::int64_t UpdateSchedule::end_of(std::size_t stage) const {
  const std::int64_t all = budget_ * run::kFullUpdate, count = std::ssize(stages_);
  const auto ended = static_cast<std::int64_t>(stage + 1);
  return (all / count * ended) + (all % count * ended / count);
}

std::size_t UpdateSchedule::stage_number(const run::Progress& progress) const {
  const std::int64_t now = clock(progress);
  std::size_t stage = 0;
  while (stage + 1 < stages_.size() && now >= end_of(stage)) ++stage;
  return stage;
}

std::int64_t UpdateSchedule::micro_batches(const run::Progress& progress) const {
  const auto most =
      static_cast<std::int64_t>(static_cast<double>(micro_batch_) * stage(progress).images_per_full_image);
  return (share_.size() + most - 1) / most;
}

// An update belongs to the stage in which it begins.
std::vector<std::int64_t> UpdateSchedule::updates_by_stage(const run::Progress& progress) const {
  std::vector<std::int64_t> updates(stages_.size());
  std::int64_t now = clock(progress);
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    const std::int64_t cost = stages_[i].cost;
    updates[i] = (std::max<std::int64_t>(end_of(i) - now, 0) + cost - 1) / cost;
    now += updates[i] * cost;
  }
  return updates;
}

std::int64_t UpdateSchedule::updates_left(const run::Progress& progress) const {
  const std::vector<std::int64_t> updates = updates_by_stage(progress);
  return std::reduce(updates.begin(), updates.end());
}

bool UpdateSchedule::ends_epoch(const run::Progress& progress) const {
  if (progress.savings.total == 0) return progress.step > 0 && progress.offset == 0;
  return next_epoch(progress) > last_epoch(progress);
}

bool UpdateSchedule::ends_period(const run::Progress& progress, std::int64_t updates) const {
  const std::int64_t now = progress.savings.cost_of(progress.step);
  return now / run::kFullUpdate / updates > (now - progress.savings.last_cost) / run::kFullUpdate / updates;
}

void UpdateSchedule::advance(run::Progress& progress) const {
  const std::int64_t cost = stage(progress).cost, spent = clock(progress) + cost, next = place(progress) + 1;
  ++progress.step;
  progress.epoch = next / updates_per_epoch();
  progress.offset = next % updates_per_epoch() * batch_size_;
  const std::int64_t saved = (count(progress) * run::kFullUpdate) - spent;
  if (saved > 0) progress.savings = {.total = saved, .updates = count(progress), .last_cost = cost};
}

data::Loader::Job UpdateSchedule::work_of_stage(const run::Progress& progress,
                                                std::shared_ptr<const data::Source> images,
                                                const Settings& settings) const {
  const SizeStage& now = stage(progress);
  const std::int64_t parts = micro_batches(progress);
  data::Loader::Job job = data::Loader::Job::for_training(
      std::move(images), settings, updates_by_stage(progress)[stage_number(progress)] * parts,
      [sampler = sampler_.at_size(now.size), first = place(progress), share = share_, parts](std::int64_t batch) {
        return sampler.sample_batch(first + (batch / parts), share.part(batch % parts, parts));
      });
  job.transform = job.transform.reduced(now.size, now.strength);
  return job;
}

}  // namespace keel::train

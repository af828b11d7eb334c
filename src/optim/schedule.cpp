#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace keel::optim {

double rate_scale(const Settings& settings) {
  const std::int64_t batch = settings.train.batch_size;
  return static_cast<double>(batch) / static_cast<double>(settings.optimizer.lr_reference_batch.value_or(batch));
}

double peak_rate(const Settings& settings) {
  const OptimizerSettings& optimizer = settings.optimizer;
  return settings.train.freeze_backbone ? optimizer.head_lr.value_or(optimizer.lr) : optimizer.lr;
}

Schedule::Schedule(const Settings& settings, std::int64_t updates_per_epoch, std::int64_t total_updates)
    : shape_(settings.schedule),
      peak_(peak_rate(settings)),
      scale_(rate_scale(settings)),
      updates_per_epoch_(static_cast<double>(updates_per_epoch)),
      total_updates_(static_cast<double>(total_updates)),
      warmup_updates_(std::llround(shape_.warmup_epochs * updates_per_epoch_)) {}

double Schedule::rate(double update) const { return scale_ * unscaled_rate(update); }

double Schedule::unscaled_rate(double t) const {
  const auto warmup = static_cast<double>(warmup_updates_);
  if (t < warmup) return std::lerp(shape_.warmup_lr, peak_, t / warmup);

  const double after_warmup = (t - warmup) / std::max(total_updates_ - warmup, 1.0);
  if (shape_.name == "cosine") {
    const double progress = std::min(shape_.warmup_prefix ? after_warmup : t / total_updates_, 1.0);
    return std::lerp(shape_.min_lr, peak_, 0.5 * (1 + std::cos(std::numbers::pi * progress)));
  }
  if (shape_.name == "linear") return peak_ * (1 - (0.99 * after_warmup));

  const auto passed = [&](double epoch) { return epoch * updates_per_epoch_ <= t; };
  const double drops = shape_.name == "step" ? std::floor(t / (shape_.decay_epochs * updates_per_epoch_))
                                             : static_cast<double>(std::ranges::count_if(shape_.milestones, passed));
  return peak_ * std::pow(shape_.decay_rate, drops);
}

}  // namespace keel::optim

// The learning rate schedule: warm-up, then cosine, linear or stepwise decay.
#pragma once

#include <cstdint>

#include "keel/settings.h"

namespace keel::optim {

/// The factor on all rates: the batch size over optimizer.lr_reference_batch, or 1.
double rate_scale(const Settings& settings);

/// Before that factor: optimizer.lr, or for a frozen backbone optimizer.head_lr.
double peak_rate(const Settings& settings);

/// The learning rate of each update.
class Schedule {
 public:
  Schedule(const Settings& settings, std::int64_t updates_per_epoch, std::int64_t total_updates);

  /// `update` counts from 0. An update on smaller images counts as a fraction of one.
  [[nodiscard]] double rate(double update) const;

  [[nodiscard]] std::int64_t warmup_updates() const { return warmup_updates_; }

 private:
  [[nodiscard]] double unscaled_rate(double t) const;

  ScheduleSettings shape_;
  double peak_;
  double scale_;
  double updates_per_epoch_;
  double total_updates_;
  std::int64_t warmup_updates_;
};

}  // namespace keel::optim

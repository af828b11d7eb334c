// A run in a few numbers.
#pragma once

#include <cstdint>
#include <optional>

#include "core/json.h"
#include "report/run.h"

namespace keel::reports {

/// Each is empty if the run has not recorded it, and NaN if it was not finite.
struct Summary {
  explicit Summary(const Run& run);

  // The latest.
  std::optional<double> loss, top1, ema_top1, knn_top1;
  /// Those on which the latest evaluation, and the best, were scored.
  std::optional<std::int64_t> images, best_images;
  /// The first evaluation that reached the highest top-1, or without a head the highest kNN top-1.
  std::optional<Point> best;
  /// The median.
  std::optional<double> images_per_s;
  std::optional<double> peak_bytes;
  /// The step from which the loss, in training or in evaluation, has not been finite again.
  std::optional<std::int64_t> diverged_at;
};

/// With the run's name, folder and step.
Json summary_json(const Run& run);

}  // namespace keel::reports

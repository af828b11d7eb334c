#include "report/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace keel::reports {
namespace {

std::optional<double> latest_of(const Series& series) {
  return series.empty() ? std::nullopt : std::optional(series.back().value);
}

std::optional<Point> highest_of(const Series& series) {
  std::optional<Point> highest;
  for (const Point& point : series) {
    if (std::isfinite(point.value) && (!highest || point.value > highest->value)) highest = point;
  }
  return highest;
}

std::optional<double> median_of(Series series) {
  std::erase_if(series, [](const Point& point) { return !std::isfinite(point.value); });
  if (series.empty()) return std::nullopt;
  const auto middle = series.begin() + (std::ssize(series) / 2);
  std::ranges::nth_element(series, middle, {}, &Point::value);
  if (series.size() % 2 == 1) return middle->value;
  return std::midpoint(std::ranges::max_element(series.begin(), middle, {}, &Point::value)->value, middle->value);
}

/// The accuracy of a model whose outputs are not finite means nothing.
Series sound_accuracies(const Run& run) {
  Series accuracies = run.series("eval/top1");
  for (const Point& loss : run.series("eval/loss")) {
    if (std::isfinite(loss.value)) continue;
    std::erase_if(accuracies, [&](const Point& point) { return point.step == loss.step; });
  }
  return accuracies;
}

/// An evaluation may show it before the next row of training does.
std::optional<std::int64_t> step_of_divergence(const Run& run) {
  std::optional<std::int64_t> first;
  std::int64_t sound_until = 0;
  for (const char* figure : {"train/loss", "eval/loss", "eval/knn_top1"}) {
    const Series& series = run.series(figure);
    for (auto point = series.rbegin(); point != series.rend() && point->step >= sound_until; ++point) {
      if (std::isfinite(point->value)) {
        sound_until = point->step;
        break;
      }
      first = std::min(first.value_or(point->step), point->step);
    }
  }
  return first;
}

}  // namespace

Summary::Summary(const Run& run)
    : loss(latest_of(run.series("train/loss"))),
      top1(latest_of(run.series("eval/top1"))),
      ema_top1(latest_of(run.series("eval/ema_top1"))),
      knn_top1(latest_of(run.series("eval/knn_top1"))),
      best(highest_of(top1 ? sound_accuracies(run) : run.series("eval/knn_top1"))),
      images_per_s(median_of(run.series("train/images_per_s"))),
      diverged_at(step_of_divergence(run)) {
  if (const auto peak = highest_of(run.series("train/memory"))) peak_bytes = peak->value;
  for (const Point& count : run.series("eval/images")) {
    if (!std::isfinite(count.value)) continue;
    images = std::llround(count.value);
    if (best && best->step == count.step) best_images = images;
  }
}

Json summary_json(const Run& run) {
  const Summary summary(run);
  Json row{{"run", run.name}, {"folder", run.folder.string()}, {"step", run.step}};
  const auto add = [&](const char* key, const auto& figure) {
    if (figure) row[key] = *figure;
  };
  add("loss", summary.loss);
  add("top1", summary.top1);
  add("ema_top1", summary.ema_top1);
  add("knn_top1", summary.knn_top1);
  add("images", summary.images);
  if (summary.best) row.update({{"best", summary.best->value}, {"best_step", summary.best->step}});
  add("best_images", summary.best_images);
  add("images_per_s", summary.images_per_s);
  if (summary.peak_bytes) row["peak_bytes"] = std::llround(*summary.peak_bytes);
  add("diverged_at", summary.diverged_at);
  return row;
}

}  // namespace keel::reports

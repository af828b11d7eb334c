#include "report/summary.h"

#include <algorithm>
#include <cmath>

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
  return middle->value;
}

}  // namespace

Summary::Summary(const Run& run)
    : loss(latest_of(run.series("train/loss"))),
      top1(latest_of(run.series("eval/top1"))),
      ema_top1(latest_of(run.series("eval/ema_top1"))),
      knn_top1(latest_of(run.series("eval/knn_top1"))),
      best(highest_of(run.series(top1 ? "eval/top1" : "eval/knn_top1"))),
      images_per_s(median_of(run.series("train/images_per_s"))) {
  if (const auto peak = highest_of(run.series("train/memory"))) peak_bytes = peak->value;
  const Series& losses = run.series("train/loss");
  for (auto i = std::ssize(losses) - 1; i >= 0 && !std::isfinite(losses[i].value); --i) diverged_at = losses[i].step;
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
  if (summary.best) row.update({{"best", summary.best->value}, {"best_step", summary.best->step}});
  add("images_per_s", summary.images_per_s);
  if (summary.peak_bytes) row["peak_bytes"] = std::llround(*summary.peak_bytes);
  add("diverged_at", summary.diverged_at);
  return row;
}

}  // namespace keel::reports

#include "eval/metrics.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "core/text.h"

namespace keel::eval {
namespace {

/// Every metric's name and its format, in the order of a row.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kMetricFormats{
    {{"top1", "top-1 {:.2f}%"},
     {"top5", "top-5 {:.2f}%"},
     {"map", "mAP {:.2f}%"},
     {"balanced_accuracy", "balanced accuracy {:.2f}%"},
     {"macro_f1", "macro F1 {:.2f}%"},
     {"micro_f1", "micro F1 {:.2f}%"},
     {"loss", "loss {:.4f}"},
     {"knn_top1", "kNN top-1 {:.2f}%"},
     {"linear_top1", "linear top-1 {:.2f}%"}}};

/// By class, up to the last that is in the matrix.
std::vector<io::LabelResult> label_results(const std::vector<io::ConfusionCell>& confusion) {
  std::vector<io::LabelResult> classes;
  for (const auto& [label, predicted, images, top5_hits] : confusion) {
    classes.resize(std::max({std::ssize(classes), label + 1, predicted + 1}));
    classes[label].images += images;
    if (predicted != io::ConfusionCell::kNoClass) classes[predicted].predicted += images;
    if (predicted == label) classes[label].correct = images;
  }
  return classes;
}

double balanced_accuracy(const std::vector<io::LabelResult>& classes) {
  double sum = 0;
  for (const io::LabelResult& result : classes) sum += result.recall();
  return sum / static_cast<double>(std::ranges::count_if(classes, [](const auto& one) { return one.images > 0; }));
}

}  // namespace

std::string metric_text(const Metric& metric) {
  if (metric.name == "knn_top1" && std::isnan(metric.value)) return "embeddings that are not finite";
  for (const auto& [name, format] : kMetricFormats) {
    if (name == metric.name) return fmt::format(fmt::runtime(format), metric.value);
  }
  return fmt::format("{} {:.4g}", metric.name, metric.value);
}

void Score::merge(const Score& other) {
  images = other.images;
  damaged = other.damaged;
  metrics.insert(metrics.end(), other.metrics.begin(), other.metrics.end());
}

bool Score::is_finite() const {
  return std::ranges::all_of(metrics, [](const Metric& metric) { return std::isfinite(metric.value); });
}

std::string Score::text() const {
  std::string figures;
  for (const Metric& metric : metrics) {
    if (metric.name != "top5" || classes == 0 || classes > 5) figures += metric_text(metric) + ", ";
  }
  return fmt::format("{}on {}{}", figures, count_of(images, "image"),
                     damaged > 0 ? fmt::format(" ({} more damaged)", with_commas(damaged)) : "");
}

Json Score::to_json() const {
  Json row{{"images", images}, {"damaged", damaged}};
  for (const auto& [name, value] : metrics) row[std::string(name)] = value;
  return row;
}

std::optional<Score> Score::from_row(const io::MetricRow& row, const std::string& prefix) {
  Score score{.images = row.count("images"), .damaged = row.count("damaged")};
  for (const auto& [name, format] : kMetricFormats) {
    const std::string key = prefix + std::string(name);
    if (row.fields.contains(key)) score.metrics.push_back({name, row.number(key)});
  }
  return score.metrics.empty() ? std::nullopt : std::optional(score);
}

float least_predicted_logit(double threshold) {
  const double exact = std::log(threshold / (1 - threshold));
  const auto nearest = static_cast<float>(exact);
  return nearest < exact ? std::nextafter(nearest, HUGE_VALF) : nearest;
}

double macro_f1(const std::vector<io::LabelResult>& classes) {
  double sum = 0, count = 0;
  for (const io::LabelResult& result : classes) {
    sum += result.f1();
    count += result.images + result.predicted > 0 ? 1 : 0;
  }
  return sum / std::max(count, 1.0);
}

at::Tensor gather_rows(const at::Tensor& own, const dist::Group& group) {
  // Each rank's rows are padded with -1 to the same number.
  const std::int64_t most = group.start_all_gather(at::full({1}, own.size(0), at::kLong))().max().item<std::int64_t>();
  if (most == 0) return own;
  const at::Tensor padding = at::full({most - own.size(0), own.size(1)}, -1, own.options());
  const at::Tensor all = group.start_all_gather(at::cat({own, padding}))().flatten(0, 1);
  return all.index_select(0, all.select(1, 0).ge(0).nonzero().flatten());
}

void AccuracyMeter::add(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor label = labels.unsqueeze(1);
  const at::Tensor not_finite = logits.isfinite().all(1, /*keepdim=*/true).logical_not();
  const at::Tensor ranked = std::get<1>(logits.topk(std::min<std::int64_t>(5, logits.size(1))))
                                .masked_fill(not_finite, io::ConfusionCell::kNoClass);
  outcomes_.push_back(at::cat({label, ranked.narrow(1, 0, 1), ranked.eq(label).sum(1, /*keepdim=*/true)}, 1));
  const at::Tensor loss = logits.log_softmax(1).gather(1, label).neg().sum(at::kDouble);
  loss_ = loss_.defined() ? loss_.add(loss) : loss;
}

Score AccuracyMeter::score(std::int64_t damaged, const dist::Group& group) const {
  const at::Tensor own = outcomes_.empty() ? at::full({0, 3}, -1, at::kLong) : at::cat(outcomes_).cpu();
  const double own_loss = loss_.defined() ? loss_.item<double>() : 0;
  const at::Tensor losses = group.start_all_gather(at::full({1}, own_loss, at::kDouble))();
  const at::Tensor all = gather_rows(own, group);

  Score score{.damaged = damaged};
  std::map<std::pair<std::int64_t, std::int64_t>, io::ConfusionCell> cells;
  double top1_hits = 0, top5_hits = 0;
  const auto rows = all.accessor<std::int64_t, 2>();
  for (std::int64_t i = 0; i < rows.size(0); ++i) {
    const std::int64_t label = rows[i][0], predicted = rows[i][1], is_in_top5 = rows[i][2];
    io::ConfusionCell& cell = cells[{label, predicted}];
    cell = {label, predicted, cell.images + 1, cell.top5_hits + is_in_top5};
    ++score.images;
    top1_hits += predicted == label ? 1 : 0;
    top5_hits += static_cast<double>(is_in_top5);
  }
  for (const auto& [place, cell] : cells) score.confusion.push_back(cell);
  const auto count = static_cast<double>(score.images);
  const std::vector<io::LabelResult> classes = label_results(score.confusion);
  score.metrics = {{"top1", 100 * top1_hits / count},
                   {"top5", 100 * top5_hits / count},
                   {"balanced_accuracy", balanced_accuracy(classes)},
                   {"macro_f1", macro_f1(classes)},
                   {"loss", losses.sum().item<double>() / count}};
  return score;
}

}  // namespace keel::eval

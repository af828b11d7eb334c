#include "eval/evaluator.h"

#include <ATen/ops/full.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/device.h"
#include "eval/knn.h"
#include "eval/multi_label_meter.h"
#include "eval/prediction_log.h"

namespace keel::eval {
namespace {

/// An embedding and then its label in each row, for all the ranks' images of `range`. Empty after a stop signal.
std::optional<at::Tensor> gather_queries(Backbone& model, InferenceRunner& queries, data::Range range,
                                         std::int64_t width, std::string_view label) {
  const dist::Group& group = queries.context().group;
  const at::Tensor own =
      at::full({(range.size() + group.world_size() - 1) / group.world_size(), width + 1}, -1, at::kFloat);
  std::int64_t filled = 0;
  const auto keep = [&](const at::Tensor& embeddings, const data::LoadedBatch& batch) {
    const at::Tensor rows = own.narrow(0, std::exchange(filled, filled + batch.size()), batch.size());
    rows.narrow(1, 0, width).copy_(embeddings);
    rows.select(1, width).copy_(batch.labels);
  };
  if (!queries.visit(model, embeddings_pass, label, keep, range)) return std::nullopt;
  const at::Tensor all = group.start_all_gather(own)().flatten(0, 1);
  return all.index_select(0, all.select(1, width).ge(0).nonzero().flatten());
}

/// NaN if an image has no winner.
double correct_votes(const std::vector<std::int64_t>& winners, const at::Tensor& labels) {
  double hits = 0;
  for (std::int64_t row = 0; row < labels.size(0); ++row) {
    if (winners[row] < 0) return std::numeric_limits<double>::quiet_NaN();
    if (winners[row] == std::llround(labels.accessor<float, 1>()[row])) ++hits;
  }
  return hits;
}

std::unique_ptr<Meter> meter_for(const InferenceContext& context) {
  const ModelSettings& model = context.settings.model;
  if (!model.multi_label) return std::make_unique<AccuracyMeter>();
  return std::make_unique<MultiLabelMeter>(model.classes.value_or(0), context.threshold);
}

}  // namespace

Scores Evaluator::score_head(Backbone& model, std::string_view label) {
  const InferenceContext& context = images_.context();
  const ModelSettings& shape = context.settings.model;
  std::vector<std::unique_ptr<Meter>> meters(context.weight_sets());
  std::ranges::generate(meters, [&] { return meter_for(context); });
  PredictionLog predictions(shape.multi_label ? std::optional(context.threshold) : std::nullopt);
  const auto add = [&](const at::Tensor& outputs, const data::LoadedBatch& batch) {
    // Several labels are scored on the host.
    const std::vector<at::Tensor> logits =
        (shape.multi_label ? outputs.cpu() : outputs).chunk(context.weight_sets(), 1);
    const at::Tensor labels = send(batch.labels, logits.front().device());
    for (std::size_t set = 0; set < meters.size(); ++set) meters[set]->add(logits[set].contiguous(), labels);
    predictions.add(logits.front().contiguous(), batch);
  };
  const std::optional<std::int64_t> damaged = images_.visit(model, logits_pass, label, add);
  if (!damaged) return {};
  images_.fail_if_too_many();
  Scores scores;
  for (const std::unique_ptr<Meter>& meter : meters) {
    scores.push_back(meter->score(*damaged, context.group));
    scores.back().classes = shape.classes.value_or(0);
  }
  scores.front().predictions = predictions.gather(context.group);
  return scores;
}

Scores Evaluator::score_knn(Backbone& model, std::string_view label) {
  const Settings& settings = images_.context().settings;
  const dist::Group& group = images_.context().group;
  const std::int64_t sets = images_.context().weight_sets(), width = images_.width_of(model, embeddings_pass);
  // Ranks may have memory limits of their own, and must cut the queries alike.
  const std::int64_t fitting = std::ranges::min(group.all_gather_object(queries_per_search(width / sets, settings)));
  const std::int64_t most = std::max<std::int64_t>(fitting / sets, 1), searches = (images_.size() + most - 1) / most;
  std::int64_t scored = 0;
  std::vector<double> hits(sets);
  for (std::int64_t search = 0; search < searches; ++search) {
    const auto rows =
        gather_queries(model, images_, data::Range{0, images_.size()}.part(search, searches), width, label);
    if (!rows) return {};
    images_.fail_if_too_many();
    if (rows->size(0) == 0) continue;
    std::vector<Neighbours> nearest;
    for (const at::Tensor& queries : rows->narrow(1, 0, width).chunk(sets, 1)) {
      nearest.emplace_back(queries.to(group.device()), settings.probe.neighbours);
    }
    const auto add = [&](const at::Tensor& outputs, const data::LoadedBatch& batch) {
      const std::vector<at::Tensor> embeddings = outputs.chunk(sets, 1);
      for (std::int64_t set = 0; set < sets; ++set) nearest[set].add(embeddings[set], batch.labels);
    };
    if (!training_.visit(model, embeddings_pass, fmt::format("{}: neighbours", label), add)) return {};
    training_.fail_if_too_many();
    for (std::int64_t set = 0; set < sets; ++set) {
      hits[set] += correct_votes(nearest[set].vote(settings.probe.temperature, group), rows->select(1, width));
    }
    scored += rows->size(0);
  }
  Scores scores(sets);
  std::ranges::transform(hits, scores.begin(), [&](double count) {
    return Score{scored, images_.size() - scored, {{"knn_top1", 100 * count / static_cast<double>(scored)}}};
  });
  return scores;
}

}  // namespace keel::eval

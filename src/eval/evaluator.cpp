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

std::unique_ptr<Meter> meter_for(const InferenceContext& context) {
  const ModelSettings& model = context.settings.model;
  if (!model.multi_label) return std::make_unique<AccuracyMeter>();
  return std::make_unique<MultiLabelMeter>(model.classes.value_or(0), context.threshold);
}

}  // namespace

std::optional<Score> Evaluator::score_head(Backbone& model, std::string_view label) {
  const ModelSettings& shape = images_.context().settings.model;
  const std::unique_ptr<Meter> meter = meter_for(images_.context());
  PredictionLog predictions(shape.multi_label ? std::optional(images_.context().threshold) : std::nullopt);
  const auto add = [&](const at::Tensor& logits, const data::LoadedBatch& batch) {
    meter->add(logits, send(batch.labels, logits.device()));
    predictions.add(logits, batch);
  };
  const std::optional<std::int64_t> damaged = images_.visit(model, logits_pass, label, add);
  if (!damaged) return std::nullopt;
  images_.fail_if_too_many();
  Score score = meter->score(*damaged, images_.context().group);
  score.predictions = predictions.gather(images_.context().group);
  score.classes = shape.classes.value_or(0);
  return score;
}

std::optional<Score> Evaluator::score_knn(Backbone& model, std::string_view label) {
  const Settings& settings = images_.context().settings;
  const dist::Group& group = images_.context().group;
  const std::int64_t width = images_.width_of(model, embeddings_pass);
  // Ranks may have memory limits of their own, and must cut the queries alike.
  const std::int64_t most = std::ranges::min(group.all_gather_object(queries_per_search(width, settings)));
  const std::int64_t searches = (images_.size() + most - 1) / most;
  std::int64_t scored = 0;
  double hits = 0;
  for (std::int64_t search = 0; search < searches; ++search) {
    const auto rows =
        gather_queries(model, images_, data::Range{0, images_.size()}.part(search, searches), width, label);
    if (!rows) return std::nullopt;
    images_.fail_if_too_many();
    if (rows->size(0) == 0) continue;
    Neighbours nearest(rows->narrow(1, 0, width).to(group.device()), settings.probe.neighbours);
    const auto add = [&](const at::Tensor& found, const data::LoadedBatch& batch) { nearest.add(found, batch.labels); };
    if (!training_.visit(model, embeddings_pass, fmt::format("{}: neighbours", label), add)) return std::nullopt;
    training_.fail_if_too_many();
    const std::vector<std::int64_t> winners = nearest.vote(settings.probe.temperature, group);
    for (std::int64_t row = 0; row < rows->size(0); ++row) {
      if (winners[row] < 0) hits = std::numeric_limits<double>::quiet_NaN();
      if (winners[row] == std::llround(rows->accessor<float, 2>()[row][width])) ++hits;
    }
    scored += rows->size(0);
  }
  return Score{scored, images_.size() - scored, {{"knn_top1", 100 * hits / static_cast<double>(scored)}}};
}

}  // namespace keel::eval

#include "eval/prediction_log.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "core/device.h"

namespace keel::eval {
namespace {

/// Each image as one list: its index, its number of labels, and then each class and its probability.
nlohmann::json predictions_to_send(const std::vector<io::Prediction>& predictions) {
  nlohmann::json rows = nlohmann::json::array();
  for (const auto& [image, labels, predicted] : predictions) {
    nlohmann::json& row = rows.emplace_back(nlohmann::json::array({image, labels.size()}));
    for (const auto* classes : {&labels, &predicted}) {
      for (const auto& [index, probability] : *classes) row.insert(row.end(), {index, probability});
    }
  }
  return rows;
}

io::Prediction received_prediction(const nlohmann::json& row) {
  io::Prediction prediction{.image = row.at(0)};
  for (std::size_t i = 2; i < row.size(); i += 2) {
    const bool is_label = prediction.labels.size() < row.at(1).get<std::size_t>();
    (is_label ? prediction.labels : prediction.predicted).push_back({.index = row.at(i), .probability = row.at(i + 1)});
  }
  return prediction;
}

}  // namespace

void PredictionLog::add(const at::Tensor& logits, const data::LoadedBatch& batch) {
  const at::Tensor lists = batch.labels.view({logits.size(0), -1});
  const auto labels = lists.accessor<std::int64_t, 2>();
  if (!threshold_) {
    // The call that top-1 is counted from, since another may break a tie in another way.
    const at::Tensor first = std::get<1>(logits.topk(std::min<std::int64_t>(5, logits.size(1)))).narrow(1, 0, 1);
    const at::Tensor probabilities = logits.softmax(1).gather(1, at::cat({first, send(lists, logits.device())}, 1));
    outcomes_.push_back(at::cat({first.to(at::kFloat), probabilities}, 1));
    for (std::int64_t row = 0; row < labels.size(0); ++row) {
      own_.push_back({.image = batch.indices[row], .labels = {{.index = labels[row][0]}}});
    }
    return;
  }
  const at::Tensor sigmoids = logits.cpu().to(at::kDouble).sigmoid();
  const auto probabilities = sigmoids.accessor<double, 2>();
  for (std::int64_t row = 0; row < labels.size(0); ++row) {
    io::Prediction& prediction = own_.emplace_back(io::Prediction{.image = batch.indices[row]});
    for (std::int64_t i = 0; i < labels.size(1) && labels[row][i] >= 0; ++i) {
      prediction.labels.push_back({.index = labels[row][i], .probability = probabilities[row][labels[row][i]]});
    }
    std::ranges::sort(prediction.labels, {}, &io::ScoredClass::index);
    for (std::int64_t index = 0; index < probabilities.size(1); ++index) {
      if (probabilities[row][index] >= *threshold_) prediction.predicted.push_back({index, probabilities[row][index]});
    }
  }
}

std::vector<io::Prediction> PredictionLog::gather(const dist::Group& group) const {
  std::vector<io::Prediction> own = own_;
  if (!outcomes_.empty()) {
    const at::Tensor table = at::cat(outcomes_).cpu();
    const auto rows = table.accessor<float, 2>();
    for (std::int64_t i = 0; i < rows.size(0); ++i) {
      own[i].predicted = {{.index = std::llround(rows[i][0]), .probability = rows[i][1]}};
      own[i].labels.front().probability = rows[i][2];
    }
  }
  if (group.world_size() == 1) return own;
  std::vector<io::Prediction> all;
  for (const nlohmann::json& of_rank : group.all_gather_object(predictions_to_send(own))) {
    for (const nlohmann::json& row : of_rank) all.push_back(received_prediction(row));
  }
  return all;
}

}  // namespace keel::eval

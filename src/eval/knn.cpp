#include "eval/knn.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "core/device.h"
#include "models/stages.h"

namespace keel::eval {
namespace {

/// The number of queries, and of embeddings, in one matrix product.
constexpr std::int64_t kSearchBlock = 1024;
constexpr double kNowhere = -std::numeric_limits<double>::infinity();

at::Tensor unit_rows(const at::Tensor& rows) { return rows / rows.square().sum(1, true).sqrt().clamp_min(1e-12); }

/// The `count` columns of each row with the greatest cosines.
std::pair<at::Tensor, at::Tensor> nearest_columns(const at::Tensor& cosines, const at::Tensor& labels,
                                                  std::int64_t count) {
  const auto [nearest, columns] = cosines.topk(count, 1);
  return {nearest, labels.gather(1, columns)};
}

/// The first cosine is the greatest, or NaN.
std::int64_t winner_of(at::TensorAccessor<float, 1> cosines, at::TensorAccessor<float, 1> labels, double temperature) {
  if (!std::isfinite(cosines[0])) return -1;
  std::map<float, double> weights;
  for (std::int64_t i = 0; i < cosines.size(0); ++i) {
    weights[labels[i]] += std::exp((cosines[i] - cosines[0]) / temperature);
  }
  return std::llround(std::ranges::max_element(weights, {}, [](const auto& item) { return item.second; })->first);
}

/// Includes the copies that gathering and voting make.
std::int64_t bytes_per_query(std::int64_t width, const ProbeSettings& probe) {
  return std::int64_t{sizeof(float)} * ((3 * width) + (4 * probe.neighbours));
}

std::int64_t bytes_for_queries(const TrainSettings& train) {
  constexpr std::int64_t kMost = std::int64_t{1} << 30;
  return train.memory_limit ? std::min(train.memory_limit->bytes / 8, kMost) : kMost;
}

}  // namespace

Neighbours::Neighbours(const at::Tensor& queries, std::int64_t count)
    : queries_(unit_rows(queries)),
      cosines_(at::full({queries.size(0), count}, kNowhere, queries.options())),
      labels_(at::full_like(cosines_, -1)) {}

void Neighbours::add(const at::Tensor& embeddings, const at::Tensor& labels) {
  pending_.push_back(embeddings);
  pending_labels_.push_back(labels);
  pending_rows_ += labels.size(0);
  if (pending_rows_ >= kSearchBlock) search_pending();
}

void Neighbours::search_pending() {
  if (std::exchange(pending_rows_, 0) == 0) return;
  const at::Tensor keys = unit_rows(at::cat(std::exchange(pending_, {}))).t();
  const at::Tensor labels = send(at::cat(std::exchange(pending_labels_, {})).to(at::kFloat), keys.device());
  for (std::int64_t first = 0; first < queries_.size(0); first += kSearchBlock) {
    const auto block = [&](const at::Tensor& all) { return all.slice(0, first, first + kSearchBlock); };
    const at::Tensor found = block(queries_).mm(keys);
    const auto [cosines, kept] = nearest_columns(
        at::cat({block(cosines_), found}, 1), at::cat({block(labels_), labels.expand_as(found)}, 1), cosines_.size(1));
    block(cosines_).copy_(cosines);
    block(labels_).copy_(kept);
  }
}

std::vector<std::int64_t> Neighbours::vote(double temperature, const dist::Group& group) {
  search_pending();
  std::vector<std::int64_t> winners;
  winners.reserve(queries_.size(0));
  for (const at::Tensor& own : at::stack({cosines_, labels_}).cpu().split(kSearchBlock, 1)) {
    const at::Tensor all = group.start_all_gather(own.contiguous())().permute({1, 2, 0, 3}).flatten(2);
    const auto [cosines, labels] = nearest_columns(all[0], all[1], cosines_.size(1));
    for (std::int64_t row = 0; row < cosines.size(0); ++row) {
      winners.push_back(winner_of(cosines.accessor<float, 2>()[row], labels.accessor<float, 2>()[row], temperature));
    }
  }
  return winners;
}

std::int64_t queries_per_search(std::int64_t width, const Settings& settings) {
  return std::max<std::int64_t>(bytes_for_queries(settings.train) / bytes_per_query(width, settings.probe), 1);
}

double bytes_for_neighbours(std::int64_t queries, const Settings& settings) {
  const std::int64_t width = models::Stages(settings.model).width();
  const std::int64_t held =
      std::min(queries * bytes_per_query(width, settings.probe), bytes_for_queries(settings.train));
  const std::int64_t searched = std::min(queries, kSearchBlock) * (kSearchBlock + settings.probe.neighbours);
  return static_cast<double>(held + (std::int64_t{sizeof(float)} * 3 * (searched + (kSearchBlock * width))));
}

}  // namespace keel::eval

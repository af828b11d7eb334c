#include "eval/metrics.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "core/text.h"
#include "dist/group.h"

namespace keel::train {

bool Score::is_finite() const { return std::isfinite(loss + knn_top1.value_or(0) + linear_top1.value_or(0)); }

std::string Score::text() const {
  std::string figures = classifies ? fmt::format("top-1 {:.2f}%, top-5 {:.2f}%, loss {:.4f}, ", top1, top5, loss) : "";
  if (knn_top1) {
    figures +=
        std::isnan(*knn_top1) ? "embeddings that are not finite, " : fmt::format("kNN top-1 {:.2f}%, ", *knn_top1);
  }
  if (linear_top1) figures += fmt::format("linear top-1 {:.2f}%, ", *linear_top1);
  return fmt::format("{}on {}{}", figures, count_of(images, "image"),
                     damaged > 0 ? fmt::format(" ({} more damaged)", with_commas(damaged)) : "");
}

Json Score::to_json() const {
  Json row{{"images", images}, {"damaged", damaged}};
  if (classifies) row.update({{"top1", top1}, {"top5", top5}, {"loss", loss}});
  if (knn_top1) row["knn_top1"] = *knn_top1;
  if (linear_top1) row["linear_top1"] = *linear_top1;
  return row;
}

void Tally::add(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor label = labels.unsqueeze(1);
  const at::Tensor not_finite = logits.isfinite().all(1, /*keepdim=*/true).logical_not();
  const at::Tensor ranked = std::get<1>(logits.topk(std::min<std::int64_t>(5, logits.size(1))))
                                .masked_fill(not_finite, io::ConfusionCell::kNoClass);
  outcomes_.push_back(at::cat({label, ranked.narrow(1, 0, 1), ranked.eq(label).sum(1, /*keepdim=*/true)}, 1));
  const at::Tensor loss = logits.log_softmax(1).gather(1, label).neg().sum(at::kDouble);
  loss_ = loss_.defined() ? loss_.add(loss) : loss;
}

std::vector<io::ConfusionCell> Tally::confusion() const {
  std::map<std::pair<std::int64_t, std::int64_t>, io::ConfusionCell> cells;
  const auto count = [&](const io::ConfusionCell& more) {
    io::ConfusionCell& cell = cells[{more.label, more.predicted}];
    cell = {more.label, more.predicted, cell.images + more.images, cell.top5_hits + more.top5_hits};
  };
  std::ranges::for_each(pooled_, count);
  if (!outcomes_.empty()) {
    const at::Tensor all = at::cat(outcomes_).cpu();
    const auto rows = all.accessor<std::int64_t, 2>();
    for (std::int64_t i = 0; i < rows.size(0); ++i) count({rows[i][0], rows[i][1], 1, rows[i][2]});
  }
  std::vector<io::ConfusionCell> sorted;
  sorted.reserve(cells.size());
  for (const auto& [place, cell] : cells) sorted.push_back(cell);
  return sorted;
}

void Tally::pool(const dist::Group& group) {
  constexpr std::int64_t kPerCell = 4;
  std::vector<std::int64_t> numbers;
  for (const auto& [label, predicted, images, top5_hits] : confusion()) {
    numbers.insert(numbers.end(), {label, predicted, images, top5_hits});
  }
  const double loss = loss_.defined() ? loss_.item<double>() : 0;
  // The ranks' lists differ in length, so each is padded to the longest with cells that have no images.
  const at::Tensor sizes = at::tensor({static_cast<double>(numbers.size()), loss}, at::kDouble);
  const at::Tensor gathered = group.start_gather(sizes)();
  numbers.resize(std::max(kPerCell, gathered.select(1, 0).max().item<std::int64_t>()));
  const at::Tensor all = group.start_gather(at::tensor(numbers))().view({-1, kPerCell});
  loss_ = gathered.select(1, 1).sum();
  outcomes_.clear();
  pooled_.clear();
  const auto rows = all.accessor<std::int64_t, 2>();
  for (std::int64_t i = 0; i < rows.size(0); ++i) {
    if (rows[i][2] > 0) pooled_.push_back({rows[i][0], rows[i][1], rows[i][2], rows[i][3]});
  }
}

Score Tally::score(std::int64_t damaged) const {
  Score score{.damaged = damaged, .confusion = confusion()};
  std::int64_t top1_hits = 0, top5_hits = 0;
  for (const io::ConfusionCell& cell : score.confusion) {
    score.images += cell.images;
    top1_hits += cell.predicted == cell.label ? cell.images : 0;
    top5_hits += cell.top5_hits;
  }
  const auto count = static_cast<double>(score.images);
  score.top1 = 100 * static_cast<double>(top1_hits) / count;
  score.top5 = 100 * static_cast<double>(top5_hits) / count;
  score.loss = loss_.item<double>() / count;
  return score;
}

}  // namespace keel::train

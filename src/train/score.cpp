#include "train/score.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>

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
  const at::Tensor ranked = std::get<1>(logits.topk(std::min<std::int64_t>(5, logits.size(1))));
  const at::Tensor hits = ranked.eq(label).logical_and(logits.isfinite().all(1, /*keepdim=*/true));
  const at::Tensor losses = logits.log_softmax(1).gather(1, label).neg();
  const at::Tensor sums =
      at::stack({hits.select(1, 0).sum(at::kDouble), hits.sum(at::kDouble), losses.sum(at::kDouble)});
  sums_ = sums_.defined() ? sums_.add(sums) : sums;
  images_ += labels.size(0);
}

void Tally::pool(const dist::Group& group) {
  const at::Tensor own = at::zeros({4}, at::kDouble);
  if (sums_.defined()) own.narrow(0, 0, 3).copy_(sums_);
  own[3].fill_(images_);
  sums_ = group.start_gather(own)().sum(0);
  images_ = sums_[3].item<std::int64_t>();
  sums_ = sums_.narrow(0, 0, 3);
}

Score Tally::score(std::int64_t damaged) const {
  const at::Tensor sums = sums_.cpu();
  const auto count = static_cast<double>(images_);
  return {.images = images_,
          .damaged = damaged,
          .top1 = 100 * sums[0].item<double>() / count,
          .top5 = 100 * sums[1].item<double>() / count,
          .loss = sums[2].item<double>() / count};
}

}  // namespace keel::train

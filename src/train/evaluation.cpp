#include "train/evaluation.h"

#include <ATen/ops/cat.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/device.h"
#include "core/progress.h"
#include "core/signals.h"
#include "core/text.h"
#include "keel/error.h"
#include "ops/weight_casts.h"
#include "train/agreement.h"
#include "train/machine_use.h"
#include "train/vote.h"

namespace keel::train {

Evaluator::Evaluator(const Settings& settings, const Compute& compute, const dist::Group& group, std::int64_t batch)
    : group_(group), settings_(settings), compute_(compute), batch_(batch), finish_(settings.data, compute.device) {}

std::optional<std::int64_t> Evaluator::visit(Backbone& model, const std::shared_ptr<const data::Source>& images,
                                             std::string_view label, const Visitor& visitor) {
  constexpr std::int64_t kImagesPerVote = 256;  // of each rank, so that a signal to one of them is soon heard
  const c10::NoGradGuard no_grad;
  const ops::WeightCasts casts;
  model.eval();
  const data::Range share = data::Range{0, images->size()}.part(group_.rank(), group_.size());
  data::Loader loader(data::Loader::Job::in_order(images, settings_, batch_, share),
                      loader_workers(settings_.data, compute_), compute_.device);
  ProgressBar bar(share.size() * group_.size());
  const std::int64_t votes = 1 + (images->size() / group_.size() / kImagesPerVote);
  std::int64_t visited = 0, all_damaged = 0;
  for (std::int64_t round = 1; round <= votes; ++round) {
    const auto work = [&](std::vector<data::Damage>& damaged) {
      while (visited < share.size() * round / votes && StopSignals::received() == 0) {
        group_.enter(dist::Phase::kEvaluating);
        const data::LoadedBatch batch = loader.next();
        damaged.insert(damaged.end(), batch.damaged.begin(), batch.damaged.end());
        visit_batch(model, batch, visitor);
        const std::int64_t count = std::ssize(batch.indices) + std::ssize(batch.damaged);
        visited += count;
        if (!label.empty()) bar.advance(count * group_.size(), label);
      }
    };
    const Vote::Result result = Vote(group_, work).result();
    if (result.signal != 0) return std::nullopt;
    damage_.note(result.damaged);
    all_damaged += std::ssize(result.damaged);
  }
  return all_damaged;
}

void Evaluator::visit_batch(Backbone& model, const data::LoadedBatch& batch, const Visitor& visitor) {
  damage_.note(batch.damaged);
  if (batch.indices.empty()) return;
  at::Tensor logits;
  while (!logits.defined()) {
    try {
      logits = logits_of(model, batch);
    } catch (const std::exception& error) {
      const std::int64_t tried = std::min(batch_, std::ssize(batch.indices));
      if (tried == 1 || !is_out_of_memory(error)) throw;
      batch_ = (tried + 1) / 2;
      warn_aloud(group_,
                 fmt::format("evaluation ran out of memory, and goes on with {} at a time", count_of(batch_, "image")));
    }
  }
  visitor(logits, batch);
}

at::Tensor Evaluator::logits_of(Backbone& model, const data::LoadedBatch& batch) const {
  std::vector<at::Tensor> logits;
  for (std::int64_t first = 0; first < std::ssize(batch.indices); first += batch_) {
    const at::Tensor images = finish_({.pixels = batch.pixels.slice(0, first, first + batch_)});
    const Autocast autocast(compute_);
    logits.push_back(model.forward({.images = images}).to(at::kFloat));
  }
  return logits.size() == 1 ? logits.front() : at::cat(logits);
}

std::optional<Score> Evaluator::score(Backbone& model, const std::shared_ptr<const data::Source>& images,
                                      std::string_view label) {
  Tally tally;
  const auto damaged = visit(model, images, label, [&](const at::Tensor& logits, const data::LoadedBatch& batch) {
    tally.add(logits, send(batch.labels, logits.device()));
  });
  if (!damaged) return std::nullopt;
  if (*damaged == images->size()) {
    group_.fail_together([&] {
      return Error(fmt::format("none of the {} can be read.", count_of(*damaged, "validation image")),
                   "Replace the files that are named above.");
    });
  }
  tally.pool(group_);
  return tally.score(*damaged);
}

}  // namespace keel::train

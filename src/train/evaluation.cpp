#include "train/evaluation.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/progress.h"
#include "core/signals.h"
#include "core/text.h"
#include "keel/error.h"
#include "train/machine_use.h"
#include "train/vote.h"

namespace keel::train {

Evaluator::Evaluator(const Settings& settings, const Compute& compute, const dist::Group& group)
    : group_(group), settings_(settings), compute_(compute), normalise_(settings.data, compute.device) {}

std::optional<std::int64_t> Evaluator::visit(Backbone& model, const std::shared_ptr<const data::Source>& images,
                                             std::string_view label, const Visitor& visitor) {
  const Vote vote(group_, [&](auto& damaged) { visit_share(model, images, label, visitor, damaged); });
  const Vote::Result result = vote.result();
  damage_.note(result.damaged);
  return result.signal == 0 ? std::optional(std::ssize(result.damaged)) : std::nullopt;
}

void Evaluator::visit_share(Backbone& model, const std::shared_ptr<const data::Source>& images, std::string_view label,
                            const Visitor& visitor, std::vector<data::Damage>& damaged) {
  const c10::NoGradGuard no_grad;
  model.eval();
  const data::Range share = data::Range{0, images->size()}.part(group_.rank(), group_.size());
  data::Loader loader(data::Loader::Job::in_order(images, settings_, images_per_pass(settings_, compute_), share),
                      loader_workers(settings_.data, compute_), compute_.device);
  ProgressBar bar(share.size() * group_.size());
  while (!loader.done() && StopSignals::received() == 0) {
    group_.enter(dist::Phase::kEvaluating);
    const data::LoadedBatch batch = loader.next();
    damage_.note(batch.damaged);
    damaged.insert(damaged.end(), batch.damaged.begin(), batch.damaged.end());
    if (batch.indices.empty()) continue;
    const at::Tensor logits = [&] {
      const Autocast autocast(compute_);
      return model.forward({.images = normalise_(batch).images});
    }();
    visitor(logits.to(at::kFloat), batch);
    if (!label.empty()) bar.advance((std::ssize(batch.indices) + std::ssize(batch.damaged)) * group_.size(), label);
  }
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

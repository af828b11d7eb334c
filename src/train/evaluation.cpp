#include "train/evaluation.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/progress.h"
#include "core/signals.h"
#include "core/text.h"
#include "keel/error.h"
#include "train/machine_use.h"

namespace keel::train {

Evaluator::Evaluator(const Settings& settings, const Compute& compute)
    : settings_(settings), compute_(compute), normalise_(settings.data, compute.device) {}

std::optional<std::int64_t> Evaluator::visit(Backbone& model, const std::shared_ptr<const data::Source>& images,
                                             std::string_view label, const Visitor& visitor) {
  const c10::NoGradGuard no_grad;
  model.eval();
  data::Loader loader(data::Loader::Job::in_order(images, settings_, images_per_pass(settings_, compute_)),
                      loader_workers(settings_.data), compute_.device);
  ProgressBar bar(images->size());
  std::int64_t damaged = 0;
  while (!loader.done()) {
    if (StopSignals::received() != 0) return std::nullopt;
    const data::LoadedBatch batch = loader.next();
    damage_.note(batch.damaged);
    damaged += std::ssize(batch.damaged);
    if (batch.indices.empty()) continue;
    const at::Tensor logits = [&] {
      const Autocast autocast(compute_);
      return model.forward({.images = normalise_(batch).images});
    }();
    visitor(logits.to(at::kFloat), batch);
    if (!label.empty()) bar.advance(std::ssize(batch.indices) + std::ssize(batch.damaged), label);
  }
  return damaged;
}

std::optional<Score> Evaluator::score(Backbone& model, const std::shared_ptr<const data::Source>& images,
                                      std::string_view label) {
  Tally tally;
  const auto damaged = visit(model, images, label, [&](const at::Tensor& logits, const data::LoadedBatch& batch) {
    tally.add(logits, send(batch.labels, logits.device()));
  });
  if (!damaged) return std::nullopt;
  if (*damaged == images->size()) {
    throw Error(fmt::format("none of the {} can be read.", count_of(*damaged, "validation image")),
                "Replace the files that are named above.");
  }
  return tally.score(*damaged);
}

}  // namespace keel::train

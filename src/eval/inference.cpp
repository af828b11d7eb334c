#include "eval/inference.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/device.h"
#include "core/progress.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "keel/error.h"
#include "ops/linear/weight_casts.h"
#include "runtime/machine_use.h"
#include "runtime/rank_log.h"
#include "runtime/rank_status.h"

namespace keel::train {

InferenceRunner::InferenceRunner(std::shared_ptr<const data::Source> images, std::string kind, const Settings& settings,
                                 const Compute& compute, const dist::Group& group, std::int64_t batch)
    : images_(std::move(images)),
      kind_(std::move(kind)),
      group_(group),
      settings_(settings),
      compute_(compute),
      batch_(batch),
      finish_(settings.data, compute.device) {}

std::optional<std::int64_t> InferenceRunner::visit(Backbone& model, Pass pass, std::string_view label,
                                                   const Visitor& visitor, std::optional<data::Range> range) {
  constexpr std::int64_t kImagesPerVote = 256;  // of each rank, so that a signal to one of them is soon heard
  const c10::NoGradGuard no_grad;
  const ops::WeightCasts casts;
  const data::Range all = range.value_or(data::Range{0, size()});
  const data::Range share = all.part(group_.rank(), group_.size());
  data::Loader loader(data::Loader::Job::in_order(images_, settings_, batch_, share),
                      data::loader_workers(settings_.data, compute_), compute_.device);
  ProgressBar bar(share.size() * group_.size());
  const std::int64_t votes = 1 + (all.size() / group_.size() / kImagesPerVote);
  std::int64_t visited = 0, all_damaged = 0;
  for (std::int64_t round = 1; round <= votes; ++round) {
    const auto work = [&](std::vector<data::Damage>& damaged) {
      while (visited < share.size() * round / votes && StopSignals::received() == 0) {
        group_.enter(dist::Phase::kEvaluating);
        const data::LoadedBatch batch = loader.next();
        damaged.insert(damaged.end(), batch.damaged.begin(), batch.damaged.end());
        damage_.note(batch.damaged);
        if (!batch.indices.empty()) visitor(outputs_of(model, pass, batch), batch);
        const std::int64_t count = std::ssize(batch.indices) + std::ssize(batch.damaged);
        visited += count;
        if (!label.empty()) bar.advance(count * group_.size(), label);
      }
    };
    const RankStatus::Result result = RankStatus(group_, work).result();
    if (result.signal != 0) return std::nullopt;
    damage_.note(result.damaged);
    all_damaged += std::ssize(result.damaged);
  }
  return all_damaged;
}

at::Tensor InferenceRunner::outputs_of(Backbone& model, Pass pass, const data::LoadedBatch& batch) {
  while (true) {
    try {
      return in_passes(model, pass, batch.pixels);
    } catch (const std::exception& error) {
      const std::int64_t tried = std::min(batch_, batch.size());
      if (tried == 1 || !is_out_of_memory(error)) throw;
      batch_ = (tried + 1) / 2;
      release_cached_memory(compute_.device);
      warn_aloud(group_,
                 fmt::format("evaluation ran out of memory, and goes on with {} at a time", count_of(batch_, "image")));
    }
  }
}

std::int64_t InferenceRunner::width_of(Backbone& model, Pass pass) {
  const auto [height, width] = settings_.model.image_size;
  return in_passes(model, pass, at::zeros({1, height, width, data::kChannels}, at::kByte)).size(1);
}

at::Tensor InferenceRunner::in_passes(Backbone& model, Pass pass, const at::Tensor& pixels) const {
  const c10::NoGradGuard no_grad;
  model.eval();
  std::vector<at::Tensor> outputs;
  for (const at::Tensor& some : pixels.split(batch_)) {
    const at::Tensor images = finish_({.pixels = some});
    const Autocast autocast(compute_);
    outputs.push_back(pass(model, images).to(at::kFloat));
  }
  return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
}

void InferenceRunner::fail_if_too_many() const {
  if (damage_.count() == size()) {
    group_.fail_together([&] {
      return Error(fmt::format("none of the {} can be read.", count_of(size(), kind_)),
                   "Replace the files that are named above.");
    });
  }
  fail_if_too_damaged(damage_.count(), size(), kind_, settings_.data, group_, "");
}

std::optional<Score> InferenceRunner::score(Backbone& model, std::string_view label) {
  Tally tally;
  const auto damaged = visit(model, logits_pass, label, [&](const at::Tensor& logits, const data::LoadedBatch& batch) {
    tally.add(logits, send(batch.labels, logits.device()));
  });
  if (!damaged) return std::nullopt;
  fail_if_too_many();
  tally.pool(group_);
  return tally.score(*damaged);
}

}  // namespace keel::train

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
#include "runtime/rank_log.h"
#include "runtime/rank_status.h"

namespace keel::eval {

InferenceRunner::InferenceRunner(std::shared_ptr<const data::Source> images, std::string kind,
                                 const InferenceContext& context)
    : images_(std::move(images)),
      kind_(std::move(kind)),
      context_(context),
      transform_(context.settings.data, context.compute.device) {}

std::optional<std::int64_t> InferenceRunner::visit(Backbone& model, Pass pass, std::string_view label,
                                                   const Visitor& visitor, std::optional<data::Range> range) {
  constexpr std::int64_t kImagesPerRound = 256;  // of each rank, so that a signal to one of them soon reaches all
  const c10::NoGradGuard no_grad;
  const ops::WeightCasts casts;
  const dist::Group& group = context_.group;
  const data::Range all = range.value_or(data::Range{0, size()});
  const data::Range share = all.part(group.rank(), group.world_size());
  data::Loader loader(data::Loader::Job::in_order(images_, context_.settings, context_.batch, share),
                      data::loader_workers(context_.settings.data, context_.compute), context_.compute.device);
  ProgressBar bar(share.size() * group.world_size());
  const std::int64_t rounds = 1 + (all.size() / group.world_size() / kImagesPerRound);
  std::int64_t visited = 0, all_damaged = 0;
  for (std::int64_t round = 1; round <= rounds; ++round) {
    runtime::RankStatus status(group);
    status.sharing_failure([&] {
      while (visited < share.size() * round / rounds && StopSignals::received() == 0) {
        group.enter(dist::Phase::kEvaluating);
        const data::LoadedBatch batch = loader.next();
        status.add(batch.damaged);
        damage_.note(batch.damaged);
        if (!batch.indices.empty()) visitor(outputs_of(model, pass, batch), batch);
        const std::int64_t count = std::ssize(batch.indices) + std::ssize(batch.damaged);
        visited += count;
        if (!label.empty()) bar.advance(count * group.world_size(), label);
      }
    });
    const runtime::RankStatus::Result result = status.receive();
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
      const std::int64_t tried = std::min(context_.batch, batch.size());
      if (tried == 1 || !is_out_of_memory(error)) throw;
      context_.batch = (tried + 1) / 2;
      release_cached_memory(context_.compute.device);
      runtime::warn_from_any_rank(context_.group,
                                  fmt::format("evaluation ran out of memory, and goes on with {} at a time",
                                              count_of(context_.batch, "image")));
    }
  }
}

std::int64_t InferenceRunner::width_of(Backbone& model, Pass pass) {
  const auto [height, width] = context_.settings.model.image_size;
  return in_passes(model, pass, at::zeros({1, height, width, data::kChannels}, at::kByte)).size(1);
}

at::Tensor InferenceRunner::in_passes(Backbone& model, Pass pass, const at::Tensor& pixels) const {
  const c10::NoGradGuard no_grad;
  model.eval();
  std::vector<at::Tensor> outputs;
  for (const at::Tensor& some : pixels.split(context_.batch)) {
    const auto run = [&] {
      const at::Tensor images = transform_({.pixels = some});
      const Autocast autocast(context_.compute);
      return pass(model, images).to(at::kFloat);
    };
    outputs.push_back(run());
    if (context_.ema == nullptr) continue;
    const optim::Ema::Applied averaged(*context_.ema);
    outputs.back() = at::cat({outputs.back(), run()}, 1);
  }
  return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
}

void InferenceRunner::fail_if_too_many() const {
  if (damage_.count() == size()) {
    context_.group.fail_together([&] {
      return Error(fmt::format("none of the {} can be read.", count_of(size(), kind_)),
                   "Replace the files that are named above.");
    });
  }
  runtime::fail_if_too_damaged(damage_.count(), size(), kind_, context_.settings.data, context_.group);
}

}  // namespace keel::eval

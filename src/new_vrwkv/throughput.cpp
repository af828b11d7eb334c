#include "new_vrwkv/throughput.h"

#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "core/progress.h"
#include "dist/group.h"
#include "memory/plan.h"
#include "runtime/model_setup.h"

namespace keel::new_vrwkv {
namespace {

/// Returns how often it has called `pass`, which is at least once.
int repeat(const auto& pass, int most, double most_seconds) {
  const Stopwatch clock;
  int done = 0;
  for (; done < most && (done == 0 || clock.seconds() < most_seconds); ++done) pass();
  return done;
}

}  // namespace

Json measure_throughput(config::Config config, std::int64_t batch) {
  runtime::resolve_model(config);
  const Settings& settings = config.settings();
  const dist::Group alone(dist::first_device(config));
  const Compute compute = runtime::claim_compute(config, alone.device(), alone.cores(), "fp32");
  const auto gpu_watch = alone.watch_gpu(settings.launch.timeout);
  const memory::MemoryBudget budget = memory::find_budget(settings, compute, /*local_world_size=*/1);
  const std::int64_t at_once = std::min(batch, memory::plan_inference(config, compute, budget));
  const std::shared_ptr<Backbone> model = create_backbone(config.settings().model, config.settings().train.seed);
  model->to(compute.device);
  model->eval();
  runtime::log_model(settings, *model, compute);

  const auto [height, width] = settings.model.image_size;
  const at::Tensor images = at::randn({at_once, 3, height, width}, at::TensorOptions(compute.device));
  const c10::NoGradGuard no_grad;
  const Autocast autocast(compute);
  const auto pass = [&] {
    at::Tensor logits;
    for (std::int64_t left = batch; left > 0; left -= at_once) {
      logits = model->forward({.images = images.narrow(0, 0, std::min(left, at_once))});
    }
    logits.sum().item();  // waits for the device
  };
  repeat(pass, 50, 10);
  const Stopwatch clock;
  const int passes = repeat(pass, 30, 30);
  return {{"case", "throughput"},
          {"device", compute.device.str()},
          {"precision", precision_name(compute.precision)},
          {"batch", batch},
          {"micro_batch", at_once},
          {"passes", passes},
          {"images_per_s", static_cast<double>(batch * passes) / clock.seconds()}};
}

}  // namespace keel::new_vrwkv

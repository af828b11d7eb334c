#include "runtime/model_setup.h"

#include "core/log.h"
#include "core/text.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/patches.h"
#include "ops/accelerator.h"
#include "ops/attention/attention_choice.h"
#include "ops/fused/fused_trial.h"
#include "ops/linear/products.h"
#include "ops/scans/wkv_choice.h"
#include "runtime/devices.h"
#include "weights/pretrained.h"

namespace keel::train {
namespace {

void log_gpu(const Settings& settings, const Compute& compute) {
  const Gpu& gpu = ops::gpu_of(compute.device);
  const int version = wkv_version(settings.model);
  const std::string attention = ops::attention_in_use();
  log::info("compute: {}, {} free, {}, TF32 {}{}, {}{}", gpu.text(),
            format_bytes(static_cast<double>(compute.free_bytes)), precision_name(compute.precision),
            settings.train.tf32 && gpu.has_bf16() ? "on" : "off",
            version > 0 ? ", WKV kernels " + ops::wkv_method_in_use(gpu.device, version, compute.precision) : "",
            ops::fused_kernels_in_use(gpu.device), attention.empty() ? "" : ", attention " + attention);
}

}  // namespace

void check_model(const config::Config& config) {
  if (const auto problem = models::check(config.settings().model)) throw config.error(*problem);
}

void resolve_model(config::Config& config) {
  try {
    weights::read_initial_weights(config);
  } catch (const InputError& error) {
    log::warn("{} So this is without the settings of model.weights.", error.cause());
  }
  check_model(config);
}

std::shared_ptr<Backbone> build_model(const config::Config& config, const MemoryPlan& plan) {
  std::shared_ptr<Backbone> model = create_backbone(config.settings().model, config.settings().train.seed);
  apply_plan(plan, *model);
  return model;
}

void log_model(const Settings& settings, const Backbone& model, const Compute& compute) {
  const ModelSettings& shape = settings.model;
  std::int64_t parameters = 0;
  for (const auto& [name, value] : models::parameters_of(model)) {
    if (shape.classes || !name.starts_with(model.head_prefix())) parameters += value.numel();
  }
  const models::Stages stages(shape);
  log::info("model: {}, {}, {} x {} pixels in {}, {}", shape.arch, stages.text(), shape.image_size.height,
            shape.image_size.width,
            count_of(nn::grid_of(shape.image_size, stages.all.front().stride).tokens(), "patch", "patches"),
            count_of(parameters, "parameter"));
  if (!compute.device.is_cpu()) {
    log_gpu(settings, compute);
    return;
  }
  log::info("compute: {}, {}, {}, WKV kernels {}, {}", compute.device.str(), precision_name(compute.precision),
            count_of(compute.threads, "thread"), ops::cpu_wkv_name(), ops::fused_kernels_in_use(compute.device));
  if (compute.precision == at::kBFloat16 && ops::emulates_bf16(compute.device)) {
    log::warn("this CPU has no bf16 instructions, so bf16 is emulated; train.precision=fp32 is faster here");
  }
}

}  // namespace keel::train

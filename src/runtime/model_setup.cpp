#include "runtime/model_setup.h"

#include "core/log.h"
#include "core/text.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/patches.h"
#include "ops/accelerator.h"
#include "ops/linear/matrix_product.h"
#include "ops/registry.h"
#include "weights/pretrained.h"

namespace keel::runtime {

void check_model(const config::Config& config) {
  if (const auto problem = models::check(config.settings().model)) throw config.error(*problem);
  models::refuse_unused_sizes(config);
}

void resolve_model(config::Config& config) {
  try {
    weights::read_initial_weights(config);
  } catch (const InputError& error) {
    log::warn("{} So this is without the settings of model.weights.", error.cause());
  }
  check_model(config);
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
            count_of(nn::grid_of(shape.image_size, stages.all.front().stride, shape).tokens(), "patch", "patches"),
            count_of(parameters, "parameter"));
  const std::string kernels =
      ops::kernels_in_use(models::architecture_of(shape).operators, compute.device, compute.precision);
  if (!compute.device.is_cpu()) {
    const Gpu& gpu = ops::gpu_of(compute.device);
    log::info("compute: {}, {} free, {}, TF32 {}, {}", gpu.text(),
              format_bytes(static_cast<double>(compute.free_bytes)), precision_name(compute.precision),
              settings.train.tf32 && gpu.has_bf16() ? "on" : "off", kernels);
    return;
  }
  log::info("compute: {}, {}, {}, {}", compute.device.str(), precision_name(compute.precision),
            count_of(compute.threads, "thread"), kernels);
  if (compute.precision == at::kBFloat16 && ops::emulates_bf16(compute.device)) {
    log::warn("this CPU has no bf16 instructions, so bf16 is emulated; train.precision=fp32 is faster here");
  }
}

}  // namespace keel::runtime

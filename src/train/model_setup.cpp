#include "train/model_setup.h"

#include "core/log.h"
#include "core/text.h"
#include "models/registry.h"
#include "nn/patches.h"
#include "ops/products.h"
#include "ops/wkv_choice.h"

namespace keel::train {

void check_model(const config::Config& config) {
  if (const auto problem = models::check(config.settings().model)) throw config.error(*problem);
}

std::shared_ptr<Backbone> build_model(const config::Config& config, Task task, std::int64_t images) {
  check_model(config);
  check_memory(config, task, images);
  return create_backbone(config.settings().model, config.settings().train.seed);
}

void log_model(const ModelSettings& settings, const Backbone& model, const Compute& compute) {
  log::info("model: {}, width {}, depth {}, {} x {} pixels in {}, {}", settings.arch, settings.width, settings.depth,
            settings.image_size.height, settings.image_size.width,
            count_of(nn::grid_of(settings.image_size, settings.patch_size).tokens(), "patch", "patches"),
            count_of(models::count_parameters(model), "parameter"));
  log::info("compute: {}, {}, {}, WKV kernels {}", compute.device.str(), precision_name(compute.precision),
            count_of(compute.threads, "thread"), ops::wkv_kernel_name(compute.device));
  if (compute.precision == at::kBFloat16 && ops::emulates_bf16(compute.device)) {
    log::warn("this CPU has no bf16 instructions, so bf16 is emulated; train.precision=fp32 is faster here");
  }
}

}  // namespace keel::train

#include "train/machine_use.h"

#include <ATen/Parallel.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/machine.h"
#include "core/text.h"
#include "nn/patches.h"

namespace keel::train {
namespace {

c10::Device choose_device(const config::Config& config) {
  const std::string& devices = config.settings().launch.devices;
  if (devices == "auto" || devices == "cpu") return c10::kCPU;
  const bool is_list = devices.find_first_not_of("0123456789, ") == std::string::npos;
  throw config.error({.key = "launch.devices",
                      .cause = fmt::format("is {}, {}.", excerpt(devices),
                                           is_list ? "but this build of Keel has no GPU support"
                                                   : "but must be auto, cpu or a list of GPUs such as 0,2"),
                      .fix = "Use launch.devices=cpu."});
}

c10::ScalarType choose_precision(const config::Config& config) {
  const std::string& precision = config.settings().train.precision;
  if (precision == "fp16") {
    throw config.error({.key = "train.precision",
                        .cause = "is fp16, which needs a GPU, and the device is the CPU.",
                        .fix = "Use train.precision=bf16 or fp32."});
  }
  return precision == "bf16" ? c10::kBFloat16 : c10::kFloat;
}

/// Sizes as doubles, which absurd settings cannot overflow.
struct Sizes {
  explicit Sizes(const ModelSettings& model)
      : tokens(static_cast<double>(nn::grid_of(model.image_size, model.patch_size).tokens())),
        width(static_cast<double>(model.width)),
        depth(static_cast<double>(model.depth)),
        patch_values(static_cast<double>(3 * model.patch_size * model.patch_size)),
        classes(static_cast<double>(model.classes.value_or(1))) {}

  /// A ViT's count; the other backbones have more.
  [[nodiscard]] double fewest_parameters() const {
    return width * ((12 * width * depth) + tokens + patch_values + classes);
  }

  /// One image's pixels, logits and activations, at `bytes` per token and channel.
  [[nodiscard]] double image_bytes(double bytes) const {
    return (tokens * ((width * bytes) + (8 * patch_values))) + (8 * classes);
  }

  double tokens, width, depth, patch_values, classes;
};

}  // namespace

Compute claim_compute(const config::Config& config, std::int64_t default_threads) {
  const Compute compute{.device = choose_device(config),
                        .precision = choose_precision(config),
                        .threads = config.settings().launch.threads.value_or(default_threads)};
  at::set_num_threads(static_cast<int>(compute.threads));
  keep_freed_memory();
  return compute;
}

std::int64_t loader_workers(const DataSettings& data) {
  constexpr std::int64_t kMostByDefault = 16;
  return data.workers.value_or(std::min(usable_cores(), kMostByDefault));
}

std::int64_t images_per_pass(const Settings& settings) {
  constexpr double kBudget = 2.0 * 1024 * 1024 * 1024;
  constexpr double kMostBytesPerLayer = 500;  // VRWKV7 in fp32
  const Sizes sizes(settings.model);
  const auto fitting = static_cast<std::int64_t>(kBudget / sizes.image_bytes(kMostBytesPerLayer * sizes.depth));
  return std::clamp<std::int64_t>(settings.train.micro_batch.value_or(fitting), 1, settings.train.batch_size);
}

void check_memory(const config::Config& config, Task task, std::int64_t images) {
  constexpr double kFewestBytesPerLayer = 32;  // a ViT in bf16
  const bool training = task == Task::kTraining;
  const ModelSettings& model = config.settings().model;
  const Sizes sizes(model);
  const double weights = sizes.fewest_parameters() * sizeof(float) * (training ? 3 : 1);
  const double image = sizes.image_bytes(kFewestBytesPerLayer * (training ? sizes.depth : 1));
  const double needed = weights + (image * static_cast<double>(images));
  const auto usable = static_cast<double>(usable_memory_bytes());
  if (needed <= usable) return;

  const std::string shortage =
      fmt::format("needs more than {} of memory, and this machine has {}.", format_bytes(needed), format_bytes(usable));
  if (weights + image <= usable) {
    throw config.error({.key = "train.micro_batch",
                        .cause = fmt::format("is {}, which {}", images, shortage),
                        .fix = "Lower it, or use train.micro_batch=auto. The batch and the rate stay the same."});
  }
  throw InputError(fmt::format("a model of width {} and depth {}, with {:.0f} tokens, {}", model.width, model.depth,
                               sizes.tokens, shortage),
                   "Lower model.width, model.depth or model.image_size, or raise model.patch_size.");
}

}  // namespace keel::train

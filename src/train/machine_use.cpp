#include "train/machine_use.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/device.h"
#include "core/machine.h"
#include "core/text.h"
#include "models/registry.h"
#include "nn/patches.h"
#include "train/devices.h"

namespace keel::train {
namespace {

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

double images_in_host_budget(const Sizes& sizes) {
  constexpr double kBudget = 2.0 * 1024 * 1024 * 1024;
  constexpr double kMostBytesPerLayer = 500;  // VRWKV7 in fp32
  return kBudget / sizes.image_bytes(kMostBytesPerLayer * sizes.depth);
}

double images_on_gpu(const ModelSettings& model, const Compute& compute) {
  constexpr double kShare = 0.8;             // the rest is for the libraries' workspaces and the allocator's gaps
  constexpr double kBytesPerParameter = 40;  // weights, casts, gradients, moments and the EMA, of any backbone
  const Sizes sizes(model);
  // Values per token, channel and layer. Backward holds about one more layer's.
  const double values = models::wkv_version(model) > 0 ? 128 : 32;
  const double bytes = values * static_cast<double>(c10::elementSize(compute.precision)) * (sizes.depth + 1);
  const double budget =
      (kShare * static_cast<double>(compute.free_bytes)) - (kBytesPerParameter * sizes.fewest_parameters());
  return budget / sizes.image_bytes(bytes);
}

}  // namespace

Compute choose_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                       std::string_view earlier_precision) {
  const Compute compute{.device = device,
                        .precision = choose_precision(config, device, earlier_precision),
                        .threads = config.settings().launch.threads.value_or(cores),
                        .cores = cores};
  at::set_num_threads(static_cast<int>(compute.threads));
  keep_freed_memory();
  return compute;
}

Compute claim_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                      std::string_view earlier_precision) {
  Compute compute = choose_compute(config, device, cores, earlier_precision);
  if (compute.device.is_cpu()) return compute;
  if (const int version = models::wkv_version(config.settings().model); version > 0) {
    ops::use_wkv_kernel(ops::fastest_passed(check_kernels(config, compute, version))->kernel);
  }
  check_fused_kernels(config.settings().launch, compute);
  open_device(compute.device);
  compute.free_bytes = free_memory_bytes(compute.device);
  at::globalContext().setAllowTF32CuBLAS(config.settings().train.tf32);
  at::globalContext().setAllowTF32CuDNN(config.settings().train.tf32);
  return compute;
}

std::int64_t loader_workers(const DataSettings& data, const Compute& compute) {
  constexpr std::int64_t kMostByDefault = 16;
  return data.workers.value_or(std::min(compute.cores, kMostByDefault));
}

std::int64_t images_per_pass(const Settings& settings, const Compute& compute) {
  const auto fitting = static_cast<std::int64_t>(compute.device.is_cpu() ? images_in_host_budget(Sizes(settings.model))
                                                                         : images_on_gpu(settings.model, compute));
  return std::clamp<std::int64_t>(settings.train.micro_batch.value_or(fitting), 1, settings.train.batch_size);
}

void check_memory(const config::Config& config, const Compute& compute, Task task, std::int64_t images) {
  constexpr double kFewestBytesPerLayer = 32;  // a ViT in bf16
  const bool training = task == Task::kTraining;
  const ModelSettings& model = config.settings().model;
  const Sizes sizes(model);
  const double weights = sizes.fewest_parameters() * sizeof(float) * (training ? 3 : 1);
  const double image = sizes.image_bytes(kFewestBytesPerLayer * (training ? sizes.depth : 1));
  const double needed = weights + (image * static_cast<double>(images));
  const bool on_cpu = compute.device.is_cpu();
  const auto usable = static_cast<double>(on_cpu ? usable_memory_bytes() : compute.free_bytes);
  if (needed <= usable) return;

  const std::string shortage =
      fmt::format("needs more than {} of memory, and {} has {}{}.", format_bytes(needed),
                  on_cpu ? "this machine" : compute.device.str(), format_bytes(usable), on_cpu ? "" : " free");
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

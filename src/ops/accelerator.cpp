#include "ops/accelerator.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <optional>
#include <utility>

namespace keel::ops {
namespace {

std::optional<Accelerator> replacement;

}  // namespace

const Accelerator& accelerator() {
  if (replacement) return *replacement;
#if KEEL_WITH_CUDA
  static const Accelerator built_in = cuda_accelerator();
#else
  static const Accelerator built_in{.platform = {.driver_release = read_driver_release()}};
#endif
  return built_in;
}

void set_accelerator(Accelerator other) { replacement = std::move(other); }

const Gpu* find_gpu(c10::Device device) {
  if (device.is_cpu()) return nullptr;
  const std::vector<Gpu>& gpus = accelerator().platform.gpus;
  const auto found = std::ranges::find(gpus, device, &Gpu::device);
  return found != gpus.end() ? &*found : nullptr;
}

const Gpu& gpu_of(c10::Device device) {
  const Gpu* gpu = find_gpu(device);
  if (gpu == nullptr) {
    throw Error(fmt::format("this build of Keel has no kernels for the device {}.", device.str()),
                "Use the CPU, or for an NVIDIA GPU a build with KEEL_CUDA=1.");
  }
  if (const auto problem = accelerator().platform.why_unusable(*gpu))
    throw Error(problem->cause(), problem->fix() + ".");
  return *gpu;
}

}  // namespace keel::ops

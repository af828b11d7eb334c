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

const Gpu& gpu_of(c10::Device device) {
  const Platform& platform = accelerator().platform;
  const auto gpu = std::ranges::find(platform.gpus, device, &Gpu::device);
  if (gpu == platform.gpus.end()) {
    throw Error(fmt::format("this build of Keel has no kernels for the device {}.", device.str()),
                "Use the CPU, or for an NVIDIA GPU a build with KEEL_CUDA=1.");
  }
  if (const auto problem = platform.why_unusable(*gpu)) throw Error(problem->cause(), problem->fix() + ".");
  return *gpu;
}

}  // namespace keel::ops

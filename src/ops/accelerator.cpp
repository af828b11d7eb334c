#include "ops/accelerator.h"

#include <c10/core/DeviceGuard.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/device.h"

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
  if (const auto problem = accelerator().platform.why_unusable(*gpu)) {
    throw Error(problem->cause(), problem->fix() + ".");
  }
  return *gpu;
}

void launch_on(c10::Device device, c10::function_ref<void(void*)> launch, c10::function_ref<std::string()> name,
               std::string_view advice) {
  const c10::DeviceGuard guard(device);
  void* const stream = accelerator().native_stream(current_stream(device));
  try {
    launch(stream);
  } catch (const std::runtime_error& error) {
    if (is_out_of_memory(error)) throw;  // loading a kernel takes some, and the fix is the usual one
    throw Error(fmt::format("{} could not be launched on {}: {}.", name(), device.str(), error.what()),
                fmt::format("Run keel doctor, and report its output.{}", advice));
  }
}

}  // namespace keel::ops

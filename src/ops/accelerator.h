// All that Keel needs of its GPUs beyond LibTorch's device-generic interfaces.
#pragma once

#include <c10/core/Stream.h>
#include <c10/util/FunctionRef.h>

#include <span>

#include "core/system/platform.h"

namespace keel::kernels {
struct MatrixCopy;
struct UpdateCall;
struct ScanKernel;
namespace fused {
struct Call;
}
}  // namespace keel::kernels

namespace keel::ops {

struct Accelerator {
  Platform platform;
  // Null in a CPU build, which has no GPU to ask about.
  std::span<const kernels::ScanKernel> (*scan_kernels)() = nullptr;
  void* (*native_stream)(c10::Stream stream) = nullptr;
  void (*fused)(const kernels::fused::Call& call) = nullptr;
  void (*copies)(std::span<const kernels::MatrixCopy> copies, void* stream) = nullptr;
  void (*update)(const kernels::UpdateCall& call, void* stream) = nullptr;
  /// From then on, LibTorch's allocator takes no more than this share of the GPU's memory.
  void (*limit_memory)(c10::Device device, double share) = nullptr;
};

/// CUDA in a CUDA build, else one without GPUs. The first call loads the driver.
const Accelerator& accelerator();

/// Puts another kind of device in its place. Call before any other use.
void set_accelerator(Accelerator other);

/// Null for the CPU, and for a device that only LibTorch knows.
const Gpu* find_gpu(c10::Device device);

/// Throws Error for a device that is none of its GPUs, or that this build cannot use.
const Gpu& gpu_of(c10::Device device);

/// Calls `launch` on that device, with its current stream. If the driver refuses, throws an Error about what `name`
/// returns, whose fix ends with `advice`.
void launch_on(c10::Device device, c10::function_ref<void(void*)> launch, c10::function_ref<std::string()> name,
               std::string_view advice = {});

/// Only in a CUDA build.
Accelerator cuda_accelerator();

}  // namespace keel::ops

// The GPU kernels of the scans as the rest of Keel sees them: a table of entry points, with no CUDA header.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/sequence.h"

namespace keel::kernels {

/// Every pointer that a GPU kernel is given must be a multiple of this.
inline constexpr std::int64_t kGpuAlignment = 16;
/// The most tokens, and the most sequences, in one call. Offsets are 64-bit.
inline constexpr std::int64_t kGpuMostItems = std::int64_t{1} << 30;

/// How a kernel divides its work, and the memory that it needs from its caller, which may hold anything on entry.
struct ScanPlan {
  /// Few long sequences are each cut into this many segments, which run side by side.
  std::int64_t segments = 1;
  /// Written by forward and read by backward.
  std::int64_t saved_bytes = 0;
  std::int64_t forward_scratch_bytes = 0;
  std::int64_t backward_scratch_bytes = 0;
  /// What the passes read and write in global memory, for the distance from the roofline. The extra work of segments
  /// is left out, so that it counts against the kernel.
  std::int64_t forward_traffic_bytes = 0;
  std::int64_t backward_traffic_bytes = 0;
};

/// The contract is that of the scan's own header, except that the gradient of a parameter, such as WKV6's u, has a
/// leading dimension of segments * B, over which the caller sums. B * H must not be zero. Backward takes the plan that
/// its forward took.
struct ScanCall {
  Sequences shape;
  ScanPlan plan;
  /// In the order of the operator's signature. Parameters are in fp32.
  std::array<const void*, 8> inputs{};
  /// Null in a forward pass that no backward pass will follow.
  void* saved = nullptr;
  void* scratch = nullptr;
  /// A cudaStream_t of the current device.
  void* stream = nullptr;

  void* y = nullptr;

  const void* grad_y = nullptr;
  std::array<void*, 8> grads{};
};

/// Launches are queued, never waited for. One that the driver refuses throws std::runtime_error.
/// No kernel uses atomics, so the same call gives the same bits.
struct ScanKernel {
  /// The operator's name, such as "wkv7".
  std::string_view op;
  /// "chunked" or "recurrent".
  std::string_view method;
  /// The oldest architecture, as in sm_80, of both the card and the code that was compiled for it.
  int oldest_architecture = 0;
  std::span<const Element> elements;
  /// Bounds the RMS error of each result over the RMS of the reference's, for model-like inputs.
  double (*tolerance)(Element element) = nullptr;
  ScanPlan (*plan)(const Sequences& shape, int multiprocessors) = nullptr;
  void (*forward)(const ScanCall& call) = nullptr;
  void (*backward)(const ScanCall& call) = nullptr;
  /// Whether y and its gradient are in fp32 whatever the element type.
  bool has_fp32_output = false;
};

/// Only in a CUDA build. Each kernel's file adds it with `add_scan_kernel`. They are sorted by operator and method.
namespace on_card {
std::span<const ScanKernel> scan_kernels();
}

}  // namespace keel::kernels

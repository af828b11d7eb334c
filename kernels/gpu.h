// The GPU kernels as the rest of Keel sees them: a table of entry points, with no CUDA header.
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
struct WkvPlan {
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

/// The contracts are those of wkv6.h and wkv7.h, except that WKV6's gradient of u is fp32 [segments * B, H, N].
/// B * H must not be zero. Backward takes the plan that its forward took.
struct WkvCall {
  Sequences shape;
  WkvPlan plan;
  /// In the operator's order: r, k, v, w and u (fp32), or r, w, k, v, a and b.
  std::array<const void*, 6> inputs{};
  /// Null in a forward pass that no backward pass will follow.
  void* saved = nullptr;
  void* scratch = nullptr;
  /// A cudaStream_t of the current device.
  void* stream = nullptr;

  void* y = nullptr;

  const void* grad_y = nullptr;
  std::array<void*, 6> grads{};
};

/// Launches are queued, never waited for. One that the driver refuses throws std::runtime_error.
/// No kernel uses atomics, so the same call gives the same bits.
struct WkvKernel {
  /// 6 or 7.
  int version = 0;
  /// "chunked" or "recurrent".
  std::string_view method;
  /// The oldest architecture, as in sm_80, of both the card and the code that was compiled for it.
  int oldest_architecture = 0;
  std::span<const Element> elements;
  /// Bounds the RMS error of each result over the RMS of the reference's, for model-like inputs.
  double (*tolerance)(Element element) = nullptr;
  WkvPlan (*plan)(const Sequences& shape, int multiprocessors) = nullptr;
  void (*forward)(const WkvCall& call) = nullptr;
  void (*backward)(const WkvCall& call) = nullptr;
};

/// Only in a CUDA build. Of the kernels for one operator, the one expected to be fastest comes first.
namespace on_card {
std::span<const WkvKernel> wkv_kernels();
}

}  // namespace keel::kernels

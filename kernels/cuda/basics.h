// What all CUDA kernels share: element types, and where the tokens of a block's sequence lie.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>

#include "kernels/device/device.h"
#include "kernels/gpu.h"

namespace keel::kernels::KEEL_GPU {

using BFloat16 = __nv_bfloat16;

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

template <class To, class From>
__device__ __forceinline__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

/// From here on exp(-exp(w)) is zero in fp32. Holding w there keeps exp(w) finite, and passes a NaN on.
__device__ __forceinline__ float capped(float w) {
  constexpr float kLargest = 5;
  return w > kLargest ? kLargest : w;
}

__host__ __device__ constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

/// Sequences, for a kernel whose block x works on sequence x. Counts are 32-bit, since a card divides slowly in 64.
struct Scan {
  explicit Scan(const Sequences& shape)
      : tokens(static_cast<int>(shape.tokens)),
        heads(static_cast<unsigned>(shape.heads)),
        rows(static_cast<unsigned>(shape.tokens / shape.columns)),
        columns(static_cast<unsigned>(shape.columns)),
        reversed(shape.reversed) {}

  [[nodiscard]] __device__ __forceinline__ unsigned head() const { return block_index().x % heads; }
  /// The offset of the head's channels in a tensor [H, N].
  template <int N>
  [[nodiscard]] __device__ __forceinline__ std::int64_t head_offset() const {
    return std::int64_t{head()} * N;
  }

  /// The offset, in elements, of the token that this block visits at `step`.
  template <int N>
  [[nodiscard]] __device__ __forceinline__ std::int64_t offset(int step) const {
    const unsigned place = reversed ? tokens - 1 - step : step;
    const unsigned token = (place % rows * columns) + (place / rows);
    const std::int64_t start = (std::int64_t{block_index().x - head()} * tokens) + head();
    return (start + (std::int64_t{token} * heads)) * N;
  }

  int tokens;
  unsigned heads, rows, columns;
  bool reversed;
};

/// Calls `action.template operator()<N>()` with the head size.
void with_head_size(const Sequences& shape, const auto& action) {
  shape.head_size == 32 ? action.template operator()<32>() : action.template operator()<64>();
}

/// The number of values in one token tensor.
constexpr std::int64_t values_in(const Sequences& shape) { return shape.count() * shape.tokens * shape.head_size; }

/// Lists a kernel in `scan_kernels`. It returns true so that it can initialise a global.
bool add_scan_kernel(const ScanKernel& kernel);

}  // namespace keel::kernels::KEEL_GPU

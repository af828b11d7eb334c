// A GPU thread's place in the rows of its block, and the sums that it takes together with other threads.
#pragma once

#include "kernels/cuda/pack.h"
#include "kernels/fused/blocks.h"

namespace keel::kernels::KEEL_GPU {

struct FusedLaunch {
  fused::Call call;
  fused::Blocks blocks;
};

/// Has N channels of a row. All threads of a block must take the same sums.
template <int N>
class RowThread {
 public:
  /// The shared memory of the sums over rows. They use its halves in turns, so that each needs only one barrier.
  using PartialSums = float[2][fused::kMostBlockThreads / 2];

  explicit KEEL_INLINE RowThread(const FusedLaunch& launch)
      : row(thread_index() / launch.blocks.lanes),
        channel((((static_cast<int>(block_index().y) - row) * launch.blocks.lanes) + thread_index()) * N),
        has_channels(channel < launch.call.width),
        launch_(launch),
        own_segment_(thread_index() / launch.blocks.segment) {
    if (!has_channels) channel = 0;
  }

  /// A head's threads lie in one warp, from a multiple of their number on.
  [[nodiscard]] KEEL_INLINE float sum_over_head(float x) const {
    constexpr int kLanesOf32 = 32 / N;
#pragma unroll
    for (int bits = 1; bits < kLanesOf32; bits *= 2) x += shuffle_xor(kAllLanes, x, bits);
    const float other_half = shuffle_xor(kAllLanes, x, kLanesOf32);
    return launch_.call.head_size == 32 ? x : x + other_half;
  }

  /// By shuffles within each segment of the row, and then through shared memory.
  KEEL_INLINE float sum_over_row(float x) {
    const int segment = launch_.blocks.segment, segments = launch_.blocks.segments;
    if (!has_channels) x = 0;
#pragma unroll 1
    for (int bits = 1; bits < segment; bits *= 2) x += shuffle_xor(kAllLanes, x, bits);
    if (segments == 1) return x;

    half_ ^= 1;
    float* partial = shared_memory<PartialSums>()[half_];
    if ((thread_index() & (segment - 1)) == 0) store(partial + own_segment_, x);
    sync_block();
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < segments; ++i) sum += load(partial + ((row * segments) + i));
    return sum;
  }

  /// Adds up the packs of the block's rows, in their order, and stores the sums at their channels of `total`. Needs 16
  /// bytes of shared memory for each thread.
  KEEL_INLINE void store_block_sum(const PackOf<N>& pack, float* total) const {
    float4* own = &shared_memory<float4>() + thread_index();
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      float4 sum = make_float4(pack.parts[i], pack.parts[i + 1], pack.parts[i + 2], pack.parts[i + 3]);
      sync_block();
      store(own, sum);
      sync_block();
      if (row > 0 || !has_channels) continue;
#pragma unroll 1
      for (int below = launch_.blocks.lanes; below < launch_.blocks.threads; below += launch_.blocks.lanes) {
        const float4 x = load(own + below);
        sum = make_float4(sum.x + x.x, sum.y + x.y, sum.z + x.z, sum.w + x.w);
      }
      store(reinterpret_cast<float4*>(total + channel + i), sum);
    }
  }

  /// Among the block's rows.
  int row;
  /// The first of its N.
  int channel;
  /// False in a row's padding.
  bool has_channels;

 private:
  const FusedLaunch& launch_;
  int own_segment_;
  int half_ = 0;
};

}  // namespace keel::kernels::KEEL_GPU

// A sequence is worked on from the left, in spans of eight chunks. What a span needs from its right is a state, which a
// pass from the right stores first. That pass leaves out the first span, which no other needs.
#pragma once

#include "kernels/cuda/segments.h"
#include "kernels/wkv6/chunk.h"

namespace keel::kernels::KEEL_GPU::wkv6 {

inline constexpr int kSpan = 8;

constexpr std::int64_t spans_in(const Sequences& shape) { return divide_up(divide_up(shape.tokens, kTile), kSpan); }

/// The order of the two scans in the segments' arrays.
enum Origin : std::uint8_t { kFromRight, kFromLeft };

/// The states of one pair of keys and values at the borders of spans and segments. For k and v they are R and F, and
/// for r and y's gradient they are the gradients of F and R.
struct Borders {
  static constexpr std::int64_t states_bytes(const Sequences& shape) {
    return shape.count() * (spans_in(shape) - 1) * shape.head_size * shape.head_size * 2;
  }
  static constexpr std::int64_t bytes(const Sequences& shape, std::int64_t segments) {
    return states_bytes(shape) + (2 * segment_states_bytes(shape, segments) / shape.head_size * (shape.head_size + 1));
  }

  Borders(const ScanCall& call, void* memory)
      : states(static_cast<uint4*>(memory)), per_sequence(static_cast<int>(spans_in(call.shape)) - 1) {
    if (call.plan.segments == 1) return;
    segment_states = reinterpret_cast<float*>(states + (states_bytes(call.shape) / sizeof(uint4)));
    segment_decays = segment_states + (2 * segment_states_bytes(call.shape, call.plan.segments) / sizeof(float));
  }

  /// This lane's part of tile (i, j) of the state that enters a span from the right. The last span has none.
  template <int N>
  [[nodiscard]] __device__ __forceinline__ uint4* tile(int span, int i, int j) const {
    const std::int64_t state = (std::int64_t{block_index().x} * per_sequence) + span;
    return states + (((((state * kTilesIn<N>)+i) * kTilesIn<N>)+j) * kWarpSize) + lane_index();
  }

  /// Tile (i, j) of the state that enters this block's segment.
  template <int N>
  [[nodiscard]] __device__ __forceinline__ Tile entering_segment(Origin origin, int i, int j) const {
    return segment_states == nullptr ? Tile{} : load_floats(segment_states + segment_tile<N>(origin, i, j), N);
  }

  /// In bf16.
  uint4* states;
  int per_sequence;
  /// [2, sequences, segments, N, N] and [2, sequences, segments, N]. Null if the sequences are not cut.
  float* segment_states = nullptr;
  float* segment_decays = nullptr;
};

struct BorderArguments {
  Scan scan;
  Chunks chunks;
  const BFloat16 *keys, *values, *w;
  Borders borders;
};

template <int N>
struct BorderStage {
  Panel<N> keys, values, w;
};

/// A warp's 16 columns of a state, in a block with one warp for each 16 keys.
template <int N>
struct StateColumns {
  /// Takes the state through the chunks, and calls `passed(chunk, decay)` after each.
  template <class Passed>
  __device__ __forceinline__ void pass(const BorderArguments& x, ChunkRange chunks, bool from_right,
                                       const Passed& passed) {
    const auto fetch = [&](BorderStage<N>& stage, int chunk) {
      const Piece piece = Panel<N>::piece(x.scan, chunk);
      stage.keys.fetch(x.keys, piece);
      stage.values.fetch(x.values, piece);
      stage.w.fetch(x.w, piece);
    };
    const auto work = [&](const BorderStage<N>& stage, int chunk) {
      const Decays decays = Decays::of(stage.w.tile(warp_index()));
      const Packed keys = stage.keys.tile(warp_index());
      const Packed columns = transposed(from_right ? keys * decays.to_left : keys * decays.to_right);
      for_each_tile<N>([&](int i) { at[i] = product(stage.values.transposed(i), columns, at[i] * decays.whole); });
      passed(chunk, decays.whole);
    };
    for_each_chunk(chunks, from_right, shared_memory<BorderStage<N>[2]>(), fetch, work);
  }

  Tile at[kTilesIn<N>];
};

}  // namespace keel::kernels::KEEL_GPU::wkv6

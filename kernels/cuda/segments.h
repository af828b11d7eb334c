// A few long sequences would leave most of a card idle. But a stretch of tokens takes any state S to S P + C, so each
// sequence can be cut into segments: all find their own P and C at once, a short pass carries the state across them,
// and then all do the real work at once, each from its true state.
//
// Cutting doubles or triples the work, so it is done only where it gives at least six segments. Splitting the value
// rows would not help, since the warps of a block already run side by side. The number of segments follows from the
// batch size and the card, and so do the last bits of a sequence's results.
#pragma once

#include "kernels/cuda/chunks.h"

namespace keel::kernels::KEEL_GPU {

/// For a card that holds `warps` of the kernels' warps at once. 1 where cutting would not pay. No segment is empty.
std::int64_t count_segments(const Sequences& shape, int warps);

/// The bytes of one fp32 N x N matrix for each segment of each sequence; none if they are not cut.
constexpr std::int64_t segment_states_bytes(const Sequences& shape, std::int64_t segments) {
  return segments == 1 ? 0 : shape.count() * segments * shape.head_size * shape.head_size * 4;
}

/// This block's place in an array [scans, sequences, segments].
__device__ __forceinline__ std::int64_t segment_slot(std::int64_t scan) {
  return (((scan * block_count().x) + block_index().x) * block_count().y) + block_index().y;
}

/// The offset of tile (i, j) of this block's matrix, in an array [scans, sequences, segments, N, N].
template <int N>
__device__ __forceinline__ std::int64_t segment_tile(unsigned scan, int i, int j) {
  return (((segment_slot(scan) * N) + start_of(i)) * N) + start_of(j);
}

struct Carry {
  /// fp32 [scans, sequences, segments, N, N]: each segment's C, which is replaced by the state that enters it.
  float* states = nullptr;
  /// Each segment's P, in the same form; or if `diagonal`, only N values of each.
  const float* transitions = nullptr;
  bool diagonal = false;
  int scans = 1;
  /// Whether the even scans run from the last segment to the first. The odd ones run the other way.
  bool descending = false;
};

void carry_across_segments(const ScanCall& call, const Carry& carry);

}  // namespace keel::kernels::KEEL_GPU

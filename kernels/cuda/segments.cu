#include <algorithm>
#include <cmath>

#include "kernels/cuda/recurrent.h"
#include "kernels/cuda/segments.h"

namespace keel::kernels::KEEL_GPU {
namespace {

struct CarryArguments {
  Carry carry;
  int segments;
};

/// The rows of a state are independent: block y has one, and each thread one entry of it.
template <int N, bool kDiagonal>
__global__ void __launch_bounds__(N) wkv_carry(CarryArguments x) {
  const std::int64_t first = ((std::int64_t{block_index().z} * block_count().x) + block_index().x) * x.segments;
  const bool descending = x.carry.descending != (block_index().z % 2 == 1);
  float state = 0;
  for (int turn = 0; turn < x.segments; ++turn) {
    const std::int64_t slot = first + (descending ? x.segments - 1 - turn : turn);
    float* entry = x.carry.states + (((slot * N) + block_index().y) * N) + thread_index();
    const float added = load(entry);
    store(entry, state);
    if constexpr (kDiagonal) {
      state = (state * load(x.carry.transitions + (slot * N) + thread_index())) + added;
    } else {
      const float* transition = x.carry.transitions + (slot * N * N);
      Vector<N>& row = shared_memory<Vector<N>[2]>()[turn % 2];
      row.set_own(state);
      sync_block();
      state = sum_of<N>([&](int n, float s) { return s * load(&transition[(n * N) + thread_index()]); }, row) + added;
    }
  }
}

}  // namespace

std::int64_t count_segments(const Sequences& shape, int warps) {
  // Cutting doubles or triples the work, and adds two launches.
  constexpr std::int64_t kFewestSegments = 6, kFewestChunks = 24;
  const std::int64_t chunks = divide_up(shape.tokens, kTile);
  const std::int64_t most = warps / (shape.count() * shape.head_size / kTile);
  // The longest path goes twice through a segment's chunks, and once through all segments.
  const std::int64_t segments = std::min(most, static_cast<std::int64_t>(std::sqrt(2.0 * static_cast<double>(chunks))));
  if (segments < kFewestSegments || chunks < kFewestChunks) return 1;
  return divide_up(chunks, divide_up(chunks, segments));
}

void carry_across_segments(const ScanCall& call, const Carry& carry) {
  with_head_size(call.shape, [&]<int N>() {
    launch<Vector<N>[2]>(carry.diagonal ? wkv_carry<N, true> : wkv_carry<N, false>,
                         dim3(call.shape.count(), N, carry.scans), N, call.stream,
                         CarryArguments{carry, static_cast<int>(call.plan.segments)});
  });
}

}  // namespace keel::kernels::KEEL_GPU

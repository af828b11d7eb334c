// The half of a chunk's backward pass that sums over values, for 16 keys.
#pragma once

#include "kernels/wkv6/span.h"

namespace keel::kernels::KEEL_GPU::wkv6 {

/// The gradients of r, k and the log-decay, gathered from each use of r and k under a product of decays.
struct KeyGradients {
  /// Given `grad`, that of x * factor, adds to `sum` that of x. Returns that of the factor's logarithm.
  static __device__ __forceinline__ Packed add(Tile& sum, const Packed& x, const Packed& factor, const Tile& grad) {
    const Packed added = pack(grad) * factor;
    sum = product(added, identity(), sum);  // on tensor cores, a sum takes 2 instructions instead of 16
    return x * added;
  }
  /// Given the gradient of a factor's logarithm. Token t's factor holds the decay of token m where `holds(m, t)`.
  template <class Holds>
  __device__ __forceinline__ void add_to_log(const Packed& grad, const Holds& holds) {
    grad_log = product(where(holds, ones()), transposed(grad), grad_log);
  }

  /// The pairs of which a token lies outside the chunk, and whose key lies on the side `kOrigin` of its query. The
  /// chunk holds that side's state and its gradient.
  template <Origin kOrigin, int N>
  __device__ __forceinline__ void add_across(const SharedChunk<N, true>& chunk, const Keys& keys,
                                             const Decays& decays) {
    Tile of_r, of_k, passing;
    for_each_tile<N>([&](int i) {
      const Packed state = chunk.states[0][i].transposed(), grad_state = chunk.states[1][i].transposed();
      of_r = product(chunk.values[1][i].get(), state, of_r);
      of_k = product(chunk.values[0][i].get(), grad_state, of_k);
      passing = product(grad_state, state, passing);
    });
    // On its diagonal, `passing` has the pairs that lie on either side of the whole chunk.
    grad_log = product(ones(), where(Diagonal{}, pack(passing * load_floats(chunk.decay, 0))), grad_log);
    constexpr bool kLeft = kOrigin == kFromLeft;
    const Packed through_r = add(grad_r, keys.r, kLeft ? decays.to_left : decays.to_right, of_r);
    const Packed through_k = add(grad_k, keys.k, kLeft ? decays.to_right : decays.to_left, of_k);
    add_to_log(kLeft ? through_r : through_k, [](int m, int t) { return m < t; });
    add_to_log(kLeft ? through_k : through_r, [](int m, int t) { return m > t; });
  }

  /// The pairs of two tokens of the chunk, given the gradient of the weights, [t, s].
  __device__ __forceinline__ void add_within(const Keys& keys, Decays decays, const Packed& grad_weights) {
    const Packed mirrored = transposed(grad_weights);
// Unrolled, the levels would be interleaved until the registers spill. So the factors move up a queue.
#pragma unroll 1
    for (int size = 1; size < kTile; size *= 2) {
      const Packed factor = decays.to_middle[0];
#pragma unroll
      for (int level = 1; level < kLevels; ++level) decays.to_middle[level - 1] = decays.to_middle[level];
      const Packed through_r =
          add(grad_r, keys.r, factor, product(where(Across{size}, grad_weights), transposed(keys.k * factor)));
      const Packed through_k =
          add(grad_k, keys.k, factor, product(where(Across{size}, mirrored), transposed(keys.r * factor)));
      add_to_log(through_r + through_k,
                 [=](int m, int t) { return (m ^ t) < size && ((t & size) != 0 ? m < t : m > t); });
    }
  }

  Tile grad_r, grad_k, grad_log;
};

}  // namespace keel::kernels::KEEL_GPU::wkv6

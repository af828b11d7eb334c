// The half of a chunk's backward pass that sums over values, in which each warp has 16 keys.
#pragma once

#include "kernels/wkv6/chunk.h"

namespace keel::kernels::KEEL_GPU::wkv6 {

template <int N>
struct BackwardInputs : Inputs<N> {
  Panel<N> grad_y;
  StoredState<N> grad_f;
};

/// The gradients of a warp's r, k and log-decay, gathered from each use of r and k under a product of decays.
struct KeyGradients {
  /// `of_r` and `of_k` are the gradients of r * factor and k * factor. Token t's factor holds the decay of token m
  /// where `spans(m, t)`.
  template <class Spans>
  __device__ __forceinline__ void add(const Packed& factor, const Tile& of_r, const Tile& of_k, const Spans& spans) {
    const Packed to_r = pack(of_r) * factor, to_k = pack(of_k) * factor;
    // On tensor cores, a sum takes 2 instructions instead of 16.
    grad_r = product(to_r, identity(), grad_r);
    grad_k = product(to_k, identity(), grad_k);
    grad_log = product(where(spans, ones()), transposed((r * to_r) + (k * to_k)), grad_log);
  }

  /// The pairs of which a token lies outside the chunk. `grad_right` is the gradient of R.
  template <int N>
  __device__ __forceinline__ void add_across(const BackwardInputs<N>& in, const Decays& decays,
                                             const StateColumns<N>& f, const StateColumns<N>& grad_right) {
    const int j = warp_index();
    Tile r_left, k_left, r_right, k_right, passing;
    for_each_tile<N>([&](int i) {
      const Packed grad_y = in.grad_y.tile(i), v = in.v.tile(i);
      const Packed f_tile = transposed(pack(f.at[i])), grad_f_tile = in.grad_f.at[i][j].transposed();
      const Packed r_tile = in.r_state.at[i][j].transposed(), grad_r_tile = transposed(pack(grad_right.at[i]));
      r_left = product(grad_y, f_tile, r_left);
      k_left = product(v, grad_r_tile, k_left);
      r_right = product(grad_y, r_tile, r_right);
      k_right = product(v, grad_f_tile, k_right);
      passing = product(grad_f_tile, f_tile, product(grad_r_tile, r_tile, passing));
    });
    // On its diagonal, `passing` has the pairs that lie on either side of the whole chunk.
    grad_log = product(ones(), where(Diagonal{}, pack(passing * decays.whole)), grad_log);
    add(decays.to_left, r_left, k_left, [](int m, int t) { return m < t; });
    add(decays.to_right, r_right, k_right, [](int m, int t) { return m > t; });
  }

  /// The pairs of two tokens of the chunk, given the gradient of the weights, [t, s].
  __device__ __forceinline__ void add_within(Decays decays, const Packed& grad_weights) {
    const Packed mirrored = transposed(grad_weights);
// Unrolled, the levels would be interleaved until the registers spill. So the factors move up a queue.
#pragma unroll 1
    for (int size = 1; size < kTile; size *= 2) {
      const Packed factor = decays.to_middle[0];
#pragma unroll
      for (int level = 1; level < kLevels; ++level) decays.to_middle[level - 1] = decays.to_middle[level];
      add(factor, product(where(Across{size}, grad_weights), transposed(k * factor)),
          product(where(Across{size}, mirrored), transposed(r * factor)),
          [=](int m, int t) { return (m ^ t) < size && ((t & size) != 0 ? m < t : m > t); });
    }
  }

  Packed r, k;
  Tile grad_r, grad_k, grad_log;
};

}  // namespace keel::kernels::KEEL_GPU::wkv6

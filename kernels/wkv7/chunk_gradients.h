// The half of a chunk's backward pass that sums over values, in which each warp has 16 keys.
#pragma once

#include "kernels/wkv7/chunk.h"

namespace keel::kernels::KEEL_GPU::wkv7 {

template <int N>
struct BackwardShared {
  struct Stage {
    Keys<N> keys;
    Panel<N> v, grad_y;
    StoredState<N> s;
  };
  Stage stages[2];
  // What the warps find for their values, and need of each other's for their keys. Tiles are [value, token].
  StoredSplit z[kTilesIn<N>], grad_x[kTilesIn<N>];
  StoredState<N> h;
  Findings<N> findings;
};

/// The gradients of the warp's own keys: first those of R, A, K and B, through the state and through the matrices.
template <int N>
__device__ __forceinline__ void write_key_gradients(const Wkv7Operands<BFloat16*>& grad, const TilePlace& output,
                                                    const BackwardShared<N>& shared,
                                                    const typename BackwardShared<N>::Stage& stage,
                                                    const Tile& p_before) {
  const int j = warp_index();
  const Keys<N>& keys = stage.keys;
  Tile rb, rk, ab, ak;
  // Unrolled, these two loops would take the registers of a third block on the multiprocessor.
#pragma unroll 1
  for (int i = 0; i < kTilesIn<N>; ++i) {
    const Packed grad_y = stage.grad_y.tile(i), v = stage.v.tile(i);
    const Split grad_x = shared.grad_x[i].transposed(), z = shared.z[i].transposed();
    rb = product(grad_y, z, rb);
    rk = product(grad_y, v, rk);
    ab = product(grad_x.high, z.high, ab);
    ak = product(grad_x, v, ak);
  }
  const Packed grad_rb = where(NotLater{}, pack(rb)), grad_rk = where(NotLater{}, pack(rk));
  const Packed grad_ab = where(Earlier{}, pack(ab)), grad_ak = where(Earlier{}, pack(ak));

  Tile grad_r, grad_a, grad_k, grad_b, h_times_s;
#pragma unroll 1
  for (int i = 0; i < kTilesIn<N>; ++i) {
    const Packed s = stage.s.at[i][j].transposed(), h = shared.h.at[i][j].transposed();
    grad_r = product(stage.grad_y.tile(i), s, grad_r);
    grad_a = product(shared.grad_x[i].transposed(), s, grad_a);
    grad_k = product(stage.v.tile(i), h, grad_k);
    grad_b = product(shared.z[i].transposed(), h, grad_b);
    h_times_s = product(h, s, h_times_s);
  }
  // Down each column this sums to the gradient of log p_last.
  const Tile k = unpack(keys.k.tile(j)), b = unpack(keys.b.tile(j));
  const Tile leaving = where(Diagonal{}, h_times_s) + (k * grad_k) + (b * grad_b);

  const Packed k_columns = keys.k.transposed(j), b_columns = keys.b.transposed(j);
  grad_r = product(grad_rb, b_columns, product(grad_rk, k_columns, grad_r));
  grad_a = product(grad_ab, b_columns, product(grad_ak, k_columns, grad_a));
  const Packed r_columns = keys.r.transposed(j), a_columns = keys.a.transposed(j);
  grad_k = product(transposed(grad_rk), r_columns, product(transposed(grad_ak), a_columns, grad_k));
  grad_b = product(transposed(grad_rb), r_columns, product(transposed(grad_ab), a_columns, grad_b));

  // The terms of pairs that do not span a token cancel in its sum. They do so to fp32's precision, because both sides
  // are made of the same rounded factors.
  const Tile grad_log_p = (unpack(keys.r.tile(j)) * grad_r) - (k * grad_k) - (b * grad_b);
  const Tile from_later = ColumnSums::whole(grad_log_p + (unpack(keys.a.tile(j)) * grad_a)).below;
  const Tile log_d = -exponential(unpack(keys.w.tile(j)));
  output.write(grad.w, log_d * (grad_log_p + from_later + ColumnSums::whole(leaving).all));

  const Tile p = p_before * exponential(log_d), undone = reciprocal(p);
  output.write(grad.r, grad_r * p);
  output.write(grad.a, grad_a * p_before);
  output.write(grad.k, grad_k * undone);
  output.write(grad.b, grad_b * undone);
}

}  // namespace keel::kernels::KEEL_GPU::wkv7

// With a chunk's tokens as rows, p_t the product of its decays up to t, and S the state that enters it:
//   R = r p_t,   A = a p_{t-1},   K = k / p_t,   B = b / p_t
//   X = A S^T + stril(A K^T) V,   Z = (I - stril(A B^T))^-1 X
//   Y = R S^T + tril(R B^T) Z + tril(R K^T) V,   S' = (S + Z^T B + V^T K) p_last
// Warp i first scales keys 16 i to 16 i + 15 for all, and then works on the same values, whose rows of the state it
// holds. Every warp computes the token-by-token matrices for itself, which costs less than a barrier.
#pragma once

#include "kernels/cuda/segments.h"
#include "kernels/wkv7/gpu.h"

namespace keel::kernels::KEEL_GPU::wkv7 {

struct Earlier {
  __device__ __forceinline__ bool operator()(int t, int s) const { return s < t; }
};
struct NotLater {
  __device__ __forceinline__ bool operator()(int t, int s) const { return s <= t; }
};
template <class Chosen>
struct Mirrored {
  __device__ __forceinline__ bool operator()(int s, int t) const { return Chosen{}(t, s); }
};

/// What the warps find while they scale their keys, besides the scaled keys themselves.
template <int N>
struct Findings {
  /// diag(R K^T), the weight of a token's own value. Its decays cancel, so it is taken before they are rounded in.
  [[nodiscard]] __device__ __forceinline__ Packed own_weights() const {
    Tile sum;
    for_each_tile<N>([&](int j) { sum = sum + unscaled_matches[j].get(); });
    return pack(where(Diagonal{}, sum));
  }

  StoredSums unscaled_matches[kTilesIn<N>];
  float p_last[N];
};

/// The key-side inputs of a chunk.
template <int N>
struct Keys {
  __device__ __forceinline__ void fetch(const Wkv7Operands<const BFloat16*>& in, Piece piece) {
    r.fetch(in.r, piece);
    w.fetch(in.w, piece);
    k.fetch(in.k, piece);
    a.fetch(in.a, piece);
    b.fetch(in.b, piece);
  }

  /// Turns the warp's own r, k, a and b into R, K, A and B, and returns p_{t-1}.
  __device__ __forceinline__ Tile scale(Findings<N>& findings) {
    const int j = warp_index();
    const Tile d = exponential(-exponential(unpack(w.tile(j))));
    const auto p = ColumnProducts::whole(d);
    const Tile through = p.above * d, undone = reciprocal(through);
    const Packed own_r = r.tile(j), own_k = k.tile(j);
    findings.unscaled_matches[j].put(product(own_r, own_k));
    r.replace(pack(unpack(own_r) * through));
    k.replace(pack(unpack(own_k) * undone));
    a.replace(pack(unpack(a.tile(j)) * p.above));
    b.replace(pack(unpack(b.tile(j)) * undone));
    store_floats(findings.p_last + start_of(j), 0, p.all);
    return p.above;
  }

  Panel<N> r, w, k, a, b;
};

/// x y^T, token by token, and zero where it is not `Chosen`.
template <class Chosen, int N>
__device__ __forceinline__ Packed matches(const Panel<N>& x, const Panel<N>& y) {
  Tile sum;
  for_each_tile<N>([&](int j) { sum = product(x.tile(j), y.tile(j), sum); });
  return where(Chosen{}, pack(sum));
}

/// (I - L)^-1 for L = stril(A B^T). The inverse of a block twice the size adds one quarter to those of its halves.
/// A series in the powers of L would be as short, but its terms reach 3,432 where the keys are alike.
template <int N>
__device__ __forceinline__ Packed invert(const Keys<N>& keys) {
  const Packed l_transposed = matches<Mirrored<Earlier>>(keys.b, keys.a);
  Packed inverse = identity();
#pragma unroll
  for (int size = 1; size < kTile; size *= 2) {
    const Packed joints = where(Across{size}, l_transposed);
    inverse =
        inverse + (size == 1 ? transposed(joints) : pack(product(pack(product(inverse, joints)), transposed(inverse))));
  }
  return inverse;
}

/// A warp's 16 rows of the state, or of its gradient.
template <int N>
struct StateRows {
  static __device__ __forceinline__ StateRows entering(const float* segment_states) {
    StateRows rows;
    if (segment_states == nullptr) return rows;
    for_each_tile<N>([&](int j) { rows.at[j] = load_floats(segment_states + segment_tile<N>(0, warp_index(), j), N); });
    return rows;
  }

  __device__ __forceinline__ void decay(const float* p_last) {
    for_each_tile<N>([&](int j) { at[j] = at[j] * load_floats(p_last + start_of(j), 0); });
  }
  /// Adds values^T keys, for `values` as [value, token].
  __device__ __forceinline__ void add(const Packed& values, const Panel<N>& keys) {
    for_each_tile<N>([&](int j) { at[j] = product(values, keys.transposed(j), at[j]); });
  }

  Tile at[kTilesIn<N>];
};

/// The same rows in bf16.
template <int N>
struct PackedRows {
  explicit __device__ __forceinline__ PackedRows(const StateRows<N>& rows) {
    for_each_tile<N>([&](int j) { at[j] = pack(rows.at[j]); });
  }
  explicit __device__ __forceinline__ PackedRows(const StoredState<N>& state) {
    for_each_tile<N>([&](int j) { at[j] = state.at[warp_index()][j].get(); });
  }

  __device__ __forceinline__ void put(StoredState<N>& state) const {
    for_each_tile<N>([&](int j) { state.at[warp_index()][j].put(at[j]); });
  }
  /// sum + keys rows^T, as [token, value].
  [[nodiscard]] __device__ __forceinline__ Tile read_by(const Panel<N>& keys, Tile sum) const {
    for_each_tile<N>([&](int j) { sum = product(keys.tile(j), at[j], sum); });
    return sum;
  }
  /// inverse (keys rows^T + mix values), with `values` and the result as [value, token].
  [[nodiscard]] __device__ __forceinline__ Packed solve(const Packed& inverse, const Panel<N>& keys, const Packed& mix,
                                                        const Packed& values) const {
    Tile sum = product(values, mix);
    for_each_tile<N>([&](int j) { sum = product(at[j], keys.tile(j), sum); });
    return pack(product(pack(sum), inverse));
  }

  Packed at[kTilesIn<N>];
};

/// Z^T, given V^T.
template <int N>
__device__ __forceinline__ Packed find_z(const PackedRows<N>& s, const Keys<N>& keys, const Packed& v) {
  return s.solve(invert(keys), keys.a, matches<Earlier>(keys.a, keys.k), v);
}

/// From S to S', given Z^T and V^T.
template <int N>
__device__ __forceinline__ void step_forwards(StateRows<N>& s, const Keys<N>& keys, const Packed& z, const Packed& v,
                                              const float* p_last) {
  s.add(z, keys.b);
  s.add(v, keys.k);
  s.decay(p_last);
}

/// dX^T, given dY^T and the gradient H of S' / p_last, which `g` holds too. It then holds the gradient of S.
template <int N>
__device__ __forceinline__ Packed step_backwards(StateRows<N>& g, const PackedRows<N>& h, const Keys<N>& keys,
                                                 const Packed& grad_y, const Packed& inverse) {
  const Packed grad_x = h.solve(transposed(inverse), keys.b, matches<Mirrored<NotLater>>(keys.b, keys.r), grad_y);
  g.add(grad_x, keys.a);
  g.add(grad_y, keys.r);
  return grad_x;
}

}  // namespace keel::kernels::KEEL_GPU::wkv7

// With a chunk's tokens as rows, p_t the product of its decays up to t, and S the state that enters it:
//   R = r p_t,   A = a p_{t-1},   K = k / p_t,   B = b / p_t
//   X = A S^T + stril(A K^T) V,   Z = (I - stril(A B^T))^-1 X
//   Y = R S^T + tril(R B^T) Z + tril(R K^T) V,   S' = (S + Z^T B + V^T K) p_last
// Warp i first scales keys 16 i to 16 i + 15 for all, and then works on the same values, whose rows of the state it
// holds. Every warp inverts the matrix for itself, which costs less than a barrier.
//
// Where tokens are alike, S grows while Z and X do not, and in a short sequence all hangs on a few dot products. So
// what leads to Z and to the gradient of X is split into a high and a low part.
#pragma once

#include "kernels/cuda/segments.h"
#include "kernels/wkv7/gpu.h"
#include "kernels/wkv7/saved_tile.h"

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

/// A token-by-token matrix in shared memory, as each warp's sum over its own keys.
template <int N>
struct Shares {
  [[nodiscard]] __device__ __forceinline__ Packed sum() const {
    Tile sum = of[0].get();
#pragma unroll
    for (int j = 1; j < kTilesIn<N>; ++j) sum = sum + of[j].get();
    return pack(sum);
  }

  StoredSums of[kTilesIn<N>];
};

/// What the warps find while they scale their keys, besides the high parts of the scaled keys.
template <int N>
struct Findings {
  /// tril(R K^T)
  Shares<N> rk;
  /// stril(A K^T) + tril(R B^T)^T, which do not overlap.
  Shares<N> ak_and_br;
  StoredTile a_low[kTilesIn<N>], b_low[kTilesIn<N>];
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
    const auto scaled = [&](Panel<N>& x, const Tile& factor) {
      const Split parts = split(unpack(x.tile(j)) * factor);
      x.replace(parts.high);
      return parts;
    };
    const Split own_r = scaled(r, through), own_k = scaled(k, undone);
    findings.rk.of[j].put(where(NotLater{}, product(own_r, own_k)));
    const Split own_a = scaled(a, p.above), own_b = scaled(b, undone);
    findings.ak_and_br.of[j].put(where(Earlier{}, product(own_a, own_k), product(own_b, own_r)));
    findings.a_low[j].put(own_a.low);
    findings.b_low[j].put(own_b.low);
    store_floats(findings.p_last + start_of(j), 0, p.all);
    return p.above;
  }

  Panel<N> r, w, k, a, b;
};

/// (I - L)^-1 for L = stril(A B^T). The inverse of a block twice the size adds one quarter to those of its halves.
/// A series in the powers of L would be as short, but its terms reach 3,432 where the keys are alike.
template <int N>
__device__ __forceinline__ Packed invert(const Keys<N>& keys) {
  Tile ba;
  for_each_tile<N>([&](int j) { ba = product(keys.b.tile(j), keys.a.tile(j), ba); });
  const Packed l_transposed = where(Mirrored<Earlier>{}, pack(ba));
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
  /// sum + keys rows^T, as [token, value].
  [[nodiscard]] __device__ __forceinline__ Tile read_by(const Panel<N>& keys, Tile sum) const {
    for_each_tile<N>([&](int j) { sum = product(keys.tile(j), pack(at[j]), sum); });
    return sum;
  }

  Tile at[kTilesIn<N>];
};

/// What the state does not enter: a chunk's scaled keys, and its token-by-token matrices.
template <int N>
struct Chunk {
  /// After the barrier that follows `Keys::scale`.
  __device__ __forceinline__ Chunk(const Keys<N>& keys, const Findings<N>& findings)
      : keys(keys), findings(findings), inverse(invert(keys)), ak_and_br(findings.ak_and_br.sum()) {}

  /// stril(A K^T) and tril(R B^T)^T.
  [[nodiscard]] __device__ __forceinline__ Packed ak() const { return where(Earlier{}, ak_and_br); }
  [[nodiscard]] __device__ __forceinline__ Packed br() const { return where(Mirrored<NotLater>{}, ak_and_br); }

  /// Z^T, given V^T. `s(j)` is tile j of the warp's rows of S.
  template <class Rows>
  [[nodiscard]] __device__ __forceinline__ Tile find_z(const Rows& s, const Packed& v) const {
    Tile x = product(v, ak());
    for_each_tile<N>([&](int j) { x = product(s(j), Split{keys.a.tile(j), findings.a_low[j].get()}, x); });
    return product(split(x), inverse);
  }

  /// Takes S to S' and returns Z^T, given V^T.
  __device__ __forceinline__ Packed step_forwards(StateRows<N>& s, const Packed& v) const {
    const Packed z = pack(find_z([&](int j) { return split(s.at[j]); }, v));
    s.add(z, keys.b);
    s.add(v, keys.k);
    s.decay(findings.p_last);
    return z;
  }

  /// Takes H, the gradient of S' / p_last, to the gradient of S and returns dX^T, given dY^T.
  __device__ __forceinline__ Split step_backwards(StateRows<N>& h, const Packed& grad_y) const {
    Tile grad_z = product(grad_y, br());
    for_each_tile<N>(
        [&](int j) { grad_z = product(split(h.at[j]), Split{keys.b.tile(j), findings.b_low[j].get()}, grad_z); });
    const Split grad_x = split(product(split(grad_z), transposed(inverse)));
    h.add(grad_x.high, keys.a);
    h.add(grad_y, keys.r);
    return grad_x;
  }

  const Keys<N>& keys;
  const Findings<N>& findings;
  Packed inverse, ak_and_br;
};

}  // namespace keel::kernels::KEEL_GPU::wkv7

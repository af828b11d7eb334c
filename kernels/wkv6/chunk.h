// Within a chunk, the decay between two tokens is split at the middle of the smallest aligned block that holds both.
// All pairs whose block has the same size then form one masked product, whose factors never exceed 1.
//
// Warp i works on keys 16 i to 16 i + 15, whose columns of the states it holds, and then on the same values.
#pragma once

#include "kernels/cuda/segments.h"
#include "kernels/wkv6/gpu.h"

namespace keel::kernels::KEEL_GPU::wkv6 {

template <int N>
__device__ __forceinline__ Tile log_decay(const Panel<N>& w) {
  const Tile raw = unpack(w.tile(warp_index()));
  return -exponential(Tile::of([&](int e) { return capped(raw.at[e]); }));
}

/// The sizes of the halves of a chunk's aligned blocks are 1, 2, 4 and 8.
constexpr int kLevels = 4;

/// The products of the decays of the warp's keys between each token and some border, without the token's own.
struct Decays {
  template <int N>
  explicit __device__ __forceinline__ Decays(const Panel<N>& w) {
    ColumnProducts scan(exponential(log_decay(w)));
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      to_middle[level] = pack(where(InSecondHalf{1 << level}, scan.above, scan.below));
      scan.widen(1 << level);
    }
    to_left = pack(scan.above);
    to_right = pack(scan.below);
    whole = scan.all;
  }

  /// Of the token's block at each level.
  Packed to_middle[kLevels];
  /// The ends of the chunk.
  Packed to_left, to_right;
  Tile whole;
};

/// A warp's 16 columns of a state.
template <int N>
struct StateColumns {
  static __device__ __forceinline__ StateColumns entering(const float* segment_states, unsigned scan) {
    StateColumns columns;
    if (segment_states == nullptr) return columns;
    for_each_tile<N>(
        [&](int i) { columns.at[i] = load_floats(segment_states + segment_tile<N>(scan, i, warp_index()), N); });
    return columns;
  }

  __device__ __forceinline__ void put(StoredState<N>& state) const {
    for_each_tile<N>([&](int i) { state.at[i][warp_index()].put(pack(at[i])); });
  }
  /// Passes a chunk, whose `keys` have been decayed to its far end.
  __device__ __forceinline__ void advance(const Tile& decay, const Panel<N>& values, const Packed& keys) {
    const Packed columns = transposed(keys);
    for_each_tile<N>([&](int i) { at[i] = product(values.transposed(i), columns, at[i] * decay); });
  }

  Tile at[kTilesIn<N>];
};

template <int N>
struct Inputs {
  __device__ __forceinline__ void fetch(const Wkv6Tensors<BFloat16>& x, Piece piece, const StoredState<N>& stored_r) {
    r.fetch(x.in.r, piece);
    k.fetch(x.in.k, piece);
    v.fetch(x.in.v, piece);
    w.fetch(x.in.w, piece);
    r_state.fetch(stored_r);
  }

  Panel<N> r, k, v, w;
  StoredState<N> r_state;
};

/// The operator on one chunk, for any queries, keys and values. Each warp offers what follows from its keys, and
/// after a barrier gathers all that concerns its values.
template <int N>
struct Exchange {
  /// Puts the queries, decayed to either end of the chunk, in the place of r and k.
  __device__ __forceinline__ void offer(Inputs<N>& in, const Packed& queries, const Packed& keys, const Tile& u,
                                        const Decays& decays, const StateColumns<N>& carried) {
    Tile share = row_sums(unpack(queries) * u * unpack(keys));  // of this, only the diagonal stays
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      const Packed& factor = decays.to_middle[level];
      share = where(Across{1 << level}, product(queries * factor, keys * factor), share);
    }
    weights[warp_index()].put(share);
    in.r.replace(queries * decays.to_left);
    in.k.replace(queries * decays.to_right);
    carried.put(left);
  }

  /// The warp's own 16 channels of the result, as [token, value].
  [[nodiscard]] __device__ __forceinline__ Tile gather(const Inputs<N>& in, const Panel<N>& values,
                                                       const StoredState<N>& right) const {
    const int i = warp_index();
    Tile within, from_left, from_right;
    for_each_tile<N>([&](int j) {
      within = within + weights[j].get();
      from_left = product(in.r.tile(j), left.at[i][j].get(), from_left);
      from_right = product(in.k.tile(j), right.at[i][j].get(), from_right);
    });
    return product(pack(within), values.transposed(i), from_left + from_right);
  }

  /// Each warp's share of the token-by-token weights.
  StoredSums weights[kTilesIn<N>];
  StoredState<N> left;
};

}  // namespace keel::kernels::KEEL_GPU::wkv6

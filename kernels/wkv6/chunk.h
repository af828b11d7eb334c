// Within a chunk, the decay between two tokens is split at the middle of the smallest aligned block that holds both.
// All pairs whose block has the same size then form one masked product, whose factors never exceed 1.
//
// All of this is one warp's work on 16 tokens and 16 keys.
#pragma once

#include "kernels/cuda/chunks.h"

namespace keel::kernels::KEEL_GPU::wkv6 {

__device__ __forceinline__ Tile log_decay(const Packed& w) {
  const Tile raw = unpack(w);
  return -exponential(Tile::of([&](int e) { return capped(raw.at[e]); }));
}

/// The sizes of the halves of a chunk's aligned blocks are 1, 2, 4 and 8.
constexpr int kLevels = 4;

/// The products of the decays between each token and some border, without the token's own.
struct Decays {
  static __device__ __forceinline__ Decays of(const Packed& w) {
    Decays decays;
    ColumnProducts scan(exponential(log_decay(w)));
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      decays.to_middle[level] = pack(where(InSecondHalf{1 << level}, scan.above, scan.below));
      scan.widen(1 << level);
    }
    decays.to_left = pack(scan.above);
    decays.to_right = pack(scan.below);
    decays.whole = scan.all;
    return decays;
  }

  /// Of the token's block at each level.
  Packed to_middle[kLevels];
  /// The ends of the chunk.
  Packed to_left, to_right;
  Tile whole;
};

/// These keys' share of the weights with which the chunk's tokens read each other, as [query, key].
__device__ __forceinline__ Tile weights_within(const Packed& queries, const Packed& keys, const Tile& u,
                                               const Decays& decays) {
  Tile share = row_sums(unpack(queries) * u * unpack(keys));  // of this, only the diagonal stays
#pragma unroll
  for (int level = 0; level < kLevels; ++level) {
    const Packed& factor = decays.to_middle[level];
    share = where(Across{1 << level}, product(queries * factor, keys * factor), share);
  }
  return share;
}

}  // namespace keel::kernels::KEEL_GPU::wkv6

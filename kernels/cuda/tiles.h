// 16 x 16 matrices in the registers of a warp, and their products on tensor cores. Lane arithmetic stays in here.
#pragma once

#include <cstring>

#include "kernels/cuda/basics.h"

namespace keel::kernels::KEEL_GPU {

inline constexpr int kTile = 16;

__device__ __forceinline__ int lane_index() { return thread_index() & (kWarpSize - 1); }
__device__ __forceinline__ int warp_index() { return thread_index() >> 5; }
/// Where tile `i` begins along a row or a column.
__device__ __forceinline__ int start_of(int i) { return kTile * i; }

// Each lane holds eight entries: two neighbours in each 8 x 8 quarter, the quarters counted down and then across.
__device__ __forceinline__ int row_of(int entry) { return (lane_index() >> 2) | ((entry & 2) << 2); }
__device__ __forceinline__ int column_of(int entry) {
  return ((lane_index() & 3) << 1) | (entry & 1) | ((entry & 4) << 1);
}

struct Tile {
  /// Entry e is `value(e)`.
  template <class Value>
  static __device__ __forceinline__ Tile of(const Value& value) {
    return {{value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7)}};
  }
  static __device__ __forceinline__ Tile filled(float value) {
    return of([=](int) { return value; });
  }

  static __device__ __forceinline__ Tile of_halves(float4 left, float4 right) {
    return {{left.x, left.y, left.z, left.w, right.x, right.y, right.z, right.w}};
  }

  [[nodiscard]] __device__ __forceinline__ float4 left() const { return {at[0], at[1], at[2], at[3]}; }
  [[nodiscard]] __device__ __forceinline__ float4 right() const { return {at[4], at[5], at[6], at[7]}; }

  float at[8] = {};
};

// Entry by entry.
__device__ __forceinline__ Tile operator+(const Tile& a, const Tile& b) {
  return Tile::of([&](int e) { return a.at[e] + b.at[e]; });
}
__device__ __forceinline__ Tile operator-(const Tile& a, const Tile& b) {
  return Tile::of([&](int e) { return a.at[e] - b.at[e]; });
}
__device__ __forceinline__ Tile operator*(const Tile& a, const Tile& b) {
  return Tile::of([&](int e) { return a.at[e] * b.at[e]; });
}
__device__ __forceinline__ Tile operator-(const Tile& a) {
  return Tile::of([&](int e) { return -a.at[e]; });
}
__device__ __forceinline__ Tile exponential(const Tile& a) {
  constexpr float kLog2OfE = 1.442695041F;
  return Tile::of([&](int e) { return fast_exp2(a.at[e] * kLog2OfE); });
}
__device__ __forceinline__ Tile reciprocal(const Tile& a) {
  return Tile::of([&](int e) { return fast_reciprocal(a.at[e]); });
}

/// `a` where `chosen(row, column)`, and `b` elsewhere.
template <class Chosen>
__device__ __forceinline__ Tile where(const Chosen& chosen, const Tile& a, const Tile& b = {}) {
  return Tile::of([&](int e) { return chosen(row_of(e), column_of(e)) ? a.at[e] : b.at[e]; });
}

struct Diagonal {
  __device__ __forceinline__ bool operator()(int row, int column) const { return row == column; }
};

/// Of the diagonal block of side 2 * size that an entry lies in, the two quarters off the diagonal. The sizes 1, 2, 4
/// and 8 and the diagonal make up the whole tile.
struct Across {
  __device__ __forceinline__ bool operator()(int row, int column) const { return ((row ^ column) & -size) == size; }
  int size;
};

/// Of the block of 2 * size rows that an entry lies in.
struct InSecondHalf {
  __device__ __forceinline__ bool operator()(int row, int /*column*/) const { return (row & size) != 0; }
  int size;
};

/// A tile in bf16, as tensor cores take it.
struct Packed {
  uint4 pairs;
};

__device__ __forceinline__ Packed pack(const Tile& a) {
  const auto pair = [&](int e) { return same_bits<std::uint32_t>(__floats2bfloat162_rn(a.at[e], a.at[e + 1])); };
  return {{pair(0), pair(2), pair(4), pair(6)}};
}

template <class Operation>
__device__ __forceinline__ Packed pair_by_pair(const Packed& a, const Packed& b, const Operation& operation) {
  const auto pair = [&](std::uint32_t x, std::uint32_t y) {
    return same_bits<std::uint32_t>(operation(same_bits<__nv_bfloat162>(x), same_bits<__nv_bfloat162>(y)));
  };
  const uint4 &x = a.pairs, &y = b.pairs;
  return {{pair(x.x, y.x), pair(x.y, y.y), pair(x.z, y.z), pair(x.w, y.w)}};
}

// Entry by entry, in half the instructions and registers of a Tile, for one more rounding.
__device__ __forceinline__ Packed operator+(const Packed& a, const Packed& b) {
  return pair_by_pair(a, b, [](const __nv_bfloat162& x, const __nv_bfloat162& y) { return __hadd2(x, y); });
}
__device__ __forceinline__ Packed operator*(const Packed& a, const Packed& b) {
  return pair_by_pair(a, b, [](const __nv_bfloat162& x, const __nv_bfloat162& y) { return __hmul2(x, y); });
}

__device__ __forceinline__ Tile unpack(const Packed& a) {
  const auto low = [](std::uint32_t pair) { return same_bits<float>(pair << 16U); };
  const auto high = [](std::uint32_t pair) { return same_bits<float>(pair & 0xffff0000U); };
  const uint4& p = a.pairs;
  return {{low(p.x), high(p.x), low(p.y), high(p.y), low(p.z), high(p.z), low(p.w), high(p.w)}};
}

/// Zero except where `chosen(row, column)`.
template <class Chosen>
__device__ __forceinline__ Packed where(const Chosen& chosen, const Packed& a) {
  const auto mask = [&](int e) {
    return (chosen(row_of(e), column_of(e)) ? 0xffffU : 0U) | (chosen(row_of(e), column_of(e + 1)) ? 0xffff0000U : 0U);
  };
  return {{a.pairs.x & mask(0), a.pairs.y & mask(2), a.pairs.z & mask(4), a.pairs.w & mask(6)}};
}

__device__ __forceinline__ Packed ones() {
  constexpr std::uint32_t kPair = 0x3f803f80U;
  return {{kPair, kPair, kPair, kPair}};
}

__device__ __forceinline__ Packed identity() { return where(Diagonal{}, ones()); }

__device__ __forceinline__ Packed transposed(const Packed& a) {
  const uint4& p = a.pairs;
  return {{transpose_matrix(p.x), transpose_matrix(p.z), transpose_matrix(p.y), transpose_matrix(p.w)}};
}

/// sum + a b^T: both operands have the index that is summed over in their columns.
__device__ __forceinline__ Tile product(const Packed& a, const Packed& b, const Tile& sum = {}) {
  const float4 left = mma(a.pairs, {b.pairs.x, b.pairs.z}, sum.left());
  return Tile::of_halves(left, mma(a.pairs, {b.pairs.y, b.pairs.w}, sum.right()));
}

/// A tile to 16 bits, as the sum of two in bf16. For products whose terms cancel.
struct Split {
  Packed high, low;
};

__device__ __forceinline__ Split split(const Tile& a) {
  const Packed high = pack(a);
  return {high, pack(a - unpack(high))};
}

__device__ __forceinline__ Tile product(const Split& a, const Packed& b, const Tile& sum = {}) {
  return product(a.high, b, product(a.low, b, sum));
}
__device__ __forceinline__ Tile product(const Packed& a, const Split& b, const Tile& sum = {}) {
  return product(a, b.high, product(a, b.low, sum));
}
/// Leaves out the product of the low parts.
__device__ __forceinline__ Tile product(const Split& a, const Split& b, const Tile& sum = {}) {
  return product(a.high, b, product(a.low, b.high, sum));
}

/// From shared memory. Lane l names the 16 bytes of row l % 16 in the left half, or from lane 16 on in the right.
__device__ __forceinline__ Packed load_tile(const uint4* half_row) { return {load_matrices<false>(half_row)}; }
__device__ __forceinline__ Packed load_tile_transposed(const uint4* half_row) {
  const uint4 quarters = load_matrices<true>(half_row);
  return {{quarters.x, quarters.z, quarters.y, quarters.w}};
}

/// 16 bytes of a tile that lie together in memory.
struct HalfRow {
  static __device__ __forceinline__ int row() { return (lane_index() >> 2) | ((lane_index() & 1) << 3); }
  static __device__ __forceinline__ int half() { return (lane_index() >> 1) & 1; }

  /// The four lanes that share a row exchange their pairs, so that each has all of one quarter's.
  static __device__ __forceinline__ uint4 of(Packed a) {
    const auto exchange = [](std::uint32_t& first, std::uint32_t& second, int bit) {
      const bool upper = (lane_index() & bit) != 0;
      const std::uint32_t received = shuffle_xor(kAllLanes, upper ? first : second, bit);
      first = upper ? received : first;
      second = upper ? second : received;
    };
    uint4& p = a.pairs;
    exchange(p.x, p.y, 1);
    exchange(p.z, p.w, 1);
    exchange(p.x, p.z, 2);
    exchange(p.y, p.w, 2);
    return p;
  }
};

/// From and to fp32 rows that lie `stride` apart. With a stride of zero, every row is the same.
__device__ __forceinline__ Tile load_floats(const float* corner, int stride) {
  Tile a;
#pragma unroll
  for (int e = 0; e < 8; e += 2) {
    const float2 pair = load(reinterpret_cast<const float2*>(&corner[(row_of(e) * stride) + column_of(e)]));
    a.at[e] = pair.x;
    a.at[e + 1] = pair.y;
  }
  return a;
}

__device__ __forceinline__ void store_floats(float* corner, int stride, const Tile& a) {
#pragma unroll
  for (int e = 0; e < 8; e += 2) {
    if (stride == 0 && row_of(e) > 0) continue;
    store(reinterpret_cast<float2*>(&corner[(row_of(e) * stride) + column_of(e)]), float2{a.at[e], a.at[e + 1]});
  }
}

/// In each entry, the sum of its row.
__device__ __forceinline__ Tile row_sums(const Tile& a) {
  const auto sum_from = [&](int e) {
    float sum = (a.at[e] + a.at[e + 1]) + (a.at[e + 4] + a.at[e + 5]);
    sum += shuffle_xor(kAllLanes, sum, 1);
    return sum + shuffle_xor(kAllLanes, sum, 2);
  };
  const float upper = sum_from(0), lower = sum_from(2);
  return Tile::of([&](int e) { return (e & 2) == 0 ? upper : lower; });
}

/// Adds the sum of each column to one of 16 floats. Each is read and written by the same lane in every call.
__device__ __forceinline__ void add_column_sums(float* sums, const Tile& a) {
  const auto sum_from = [&](int e) {
    float sum = a.at[e] + a.at[e + 2];
#pragma unroll
    for (int bit = 4; bit < kWarpSize; bit *= 2) sum += shuffle_xor(kAllLanes, sum, bit);
    return sum;
  };
#pragma unroll
  for (int e = 0; e < 8; e += 4) {
    const float2 added{sum_from(e), sum_from(e + 1)};
    if (row_of(e) > 0) continue;
    auto* pair = reinterpret_cast<float2*>(&sums[column_of(e)]);
    const float2 before = load(pair);
    store(pair, float2{before.x + added.x, before.y + added.y});
  }
}

/// Sums or products down each column, within blocks of rows that start at size 1 and double with each `widen`.
template <bool kMultiplies>
struct ColumnScan {
  explicit __device__ __forceinline__ ColumnScan(const Tile& x)
      : above(Tile::filled(kMultiplies ? 1 : 0)), below(above), all(x) {}

  static __device__ __forceinline__ ColumnScan whole(const Tile& x) {
    ColumnScan scan(x);
#pragma unroll
    for (int size = 1; size < kTile; size *= 2) scan.widen(size);
    return scan;
  }

  __device__ __forceinline__ void widen(int size) {
    const Tile other =
        Tile::of([&](int e) { return size == 8 ? all.at[e ^ 2] : shuffle_xor(kAllLanes, all.at[e], 4 * size); });
    const auto with_other = [&](const Tile& x) { return kMultiplies ? x * other : x + other; };
    above = where(InSecondHalf{size}, with_other(above), above);
    below = where(InSecondHalf{size}, below, with_other(below));
    all = with_other(all);
  }

  /// Over the rows of an entry's block: those above it, those below it, and all.
  Tile above, below, all;
};
using ColumnSums = ColumnScan<false>;
using ColumnProducts = ColumnScan<true>;

}  // namespace keel::kernels::KEEL_GPU

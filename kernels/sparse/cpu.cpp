// A panel of b stays in the first-level cache, and a piece of one row of c in registers. Each value of a that is not
// zero adds its multiple of one row of the panel.
#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/target_config.h"
#include "kernels/cpu/transpose.h"
#include "kernels/sparse/sparse.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// As many as a mask has bits.
constexpr std::int64_t kDepth = 64;
constexpr std::int64_t kTileRows = 256;

constexpr std::int64_t kValuesInLine = 16;

using Tag = hn::CappedTag<float, 16>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag()));

/// Copies the part of `from` that begins at (row, column) into rows of kWidth values.
template <int kWidth>
void copy_part(const sparse::Matrix& from, std::int64_t row, std::int64_t column, std::int64_t rows,
               std::int64_t columns, float* to) {
  const float* first = from.data + (row * from.row_stride) + (column * from.column_stride);
  if (from.column_stride != 1) {
    // In strips, since more columns would evict each other where their stride is a multiple of 1024 bytes.
    for (std::int64_t j = 0; j < columns; j += kValuesInLine) {
      transpose(first + (j * from.column_stride), from.column_stride, to + j, kWidth,
                std::min(kValuesInLine, columns - j), rows);
    }
    return;
  }
  for (std::int64_t i = 0; i < rows; ++i, first += from.row_stride, to += kWidth) {
    if (columns < kWidth) {
      std::copy_n(first, columns, to);
      continue;
    }
    HWY_UNROLL(24)
    for (int j = 0; j < kWidth; j += kLanes) hn::Store(hn::LoadU(Tag(), first + j), Tag(), to + j);
  }
}

/// A bit for each of the first `count` values that is not zero.
HWY_INLINE std::uint64_t nonzero_bits(const float* values, std::int64_t count) {
  const Tag d;
  std::uint64_t zeros = 0;
  for (int i = 0; i < kDepth; i += kLanes) {
    std::uint64_t bits = 0;
    hn::StoreMaskBits(d, hn::Eq(hn::Load(d, values + i), hn::Zero(d)), reinterpret_cast<std::uint8_t*>(&bits));
    zeros |= bits << i;
  }
  return ~zeros & (~std::uint64_t{0} >> (kDepth - count));
}

template <int kWidth>
HWY_INLINE void add_rows(const float* factors, std::uint64_t bits, const float* panel, bool is_first, float* c) {
  const Tag d;
  constexpr int kVectors = kWidth / kLanes;
  hn::Vec<Tag> sums[kVectors];
  HWY_UNROLL(24)
  for (int v = 0; v < kVectors; ++v) sums[v] = is_first ? hn::Zero(d) : hn::LoadU(d, c + (v * kLanes));
  for (; bits != 0; bits &= bits - 1) {
    const std::int64_t k = std::countr_zero(bits);
    const auto factor = hn::Set(d, factors[k]);
    const float* row = panel + (k * kWidth);
    HWY_UNROLL(24)
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::MulAdd(factor, hn::Load(d, row + (v * kLanes)), sums[v]);
  }
  HWY_UNROLL(24)
  for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], d, c + (v * kLanes));
}

template <int kWidth>
void multiply(const sparse::Product& p, Range range) {
  const auto scratch = hwy::AllocateAligned<float>(kDepth * (kWidth + kTileRows));
  float *panel = scratch.get(), *tile = panel + (kDepth * kWidth);
  std::fill_n(tile, kTileRows * kDepth, 0.0F);
  std::array<std::uint64_t, kTileRows> bits{};
  for (std::int64_t row = range.begin; row < range.end; row += kTileRows) {
    const std::int64_t rows = std::min(kTileRows, range.end - row);
    for (std::int64_t k = 0; k < p.inner; k += kDepth) {
      const std::int64_t depth = std::min(kDepth, p.inner - k);
      copy_part<kDepth>(p.a, row, k, rows, depth, tile);
      for (std::int64_t i = 0; i < rows; ++i) bits[i] = nonzero_bits(tile + (i * kDepth), depth);
      for (std::int64_t column = 0; column < p.columns; column += kWidth) {
        copy_part<kWidth>(p.b, k, column, depth, kWidth, panel);
        for (std::int64_t i = 0; i < rows; ++i) {
          add_rows<kWidth>(tile + (i * kDepth), bits[i], panel, k == 0, p.c + ((row + i) * p.columns) + column);
        }
      }
    }
  }
}

void multiply_rows(const sparse::Product& product, Range rows) {
  product.columns % 96 == 0 ? multiply<96>(product, rows) : multiply<64>(product, rows);
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(multiply_rows);

void sparse_product(const sparse::Product& product, Range rows) { HWY_DYNAMIC_DISPATCH(multiply_rows)(product, rows); }

}  // namespace keel::kernels::cpu
#endif

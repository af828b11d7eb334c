// A panel of b stays in the first-level cache, and a piece of one row of c in registers. Each value of a that is not
// zero adds its multiple of one row of the panel.
#include <hwy/cache_control.h>

#include <algorithm>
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

template <int kWidth>
HWY_INLINE void add_rows(const float* factors, std::uint64_t bits, const float* panel, bool is_first, float* c) {
  const Tag d;
  constexpr int kVectors = kWidth / kLanes;
  hn::Vec<Tag> sums[kVectors];
  HWY_UNROLL(24)
  for (std::int64_t v = 0; v < kVectors; ++v) sums[v] = is_first ? hn::Zero(d) : hn::LoadU(d, c + (v * kLanes));
  for (; bits != 0; bits &= bits - 1) {
    const std::int64_t k = std::countr_zero(bits);
    const auto factor = hn::Set(d, factors[k]);
    const float* row = panel + (k * kWidth);
    HWY_UNROLL(24)
    for (std::int64_t v = 0; v < kVectors; ++v) sums[v] = hn::MulAdd(factor, hn::Load(d, row + (v * kLanes)), sums[v]);
  }
  HWY_UNROLL(24)
  for (std::int64_t v = 0; v < kVectors; ++v) hn::StoreU(sums[v], d, c + (v * kLanes));
}

/// Asks for one of kTileRows pieces of the whole tile at (row, k). Its lines lie too far apart for the processor's own
/// prefetcher.
HWY_INLINE void prefetch_piece(const sparse::Matrix& a, std::int64_t row, std::int64_t k, std::int64_t piece) {
  constexpr std::int64_t kAcross = kTileRows / kDepth;
  const float* first = a.column_stride == 1
                           ? a.data + ((row + piece) * a.row_stride) + k
                           : a.data + ((k + (piece / kAcross)) * a.column_stride) + row + (piece % kAcross * kDepth);
  for (std::int64_t i = 0; i < kDepth; i += kValuesInLine) hwy::Prefetch(first + i);
}

/// kTileRows x kDepth values of a, or fewer at its edges, and which of them are not zero.
struct Tile {
  /// Backward needs the ReLU without its square.
  template <bool kBackward>
  HWY_INLINE void read(const sparse::Product& p, Range range, std::int64_t k) {
    const Tag d;
    const bool squares_relu = p.squares_relu;
    rows = range.end - range.begin;
    depth = std::min(kDepth, p.inner - k);
    copy_part<kDepth>(p.a, range.begin, k, rows, depth, values[0]);
    for (std::int64_t i = 0; i < rows; ++i) {
      std::uint64_t zeros = 0;
      for (int j = 0; j < kDepth; j += kLanes) {
        auto x = hn::Load(d, values[i] + j);
        if (squares_relu) x = hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), kBackward ? x : hn::Mul(x, x));
        hn::Store(x, d, values[i] + j);
        std::uint64_t mask = 0;
        hn::StoreMaskBits(d, hn::Eq(x, hn::Zero(d)), reinterpret_cast<std::uint8_t*>(&mask));
        zeros |= mask << j;
      }
      bits[i] = ~zeros & (~std::uint64_t{0} >> (kDepth - depth));
    }
  }

  HWY_ALIGN_MAX float values[kTileRows][kDepth] = {};
  std::uint64_t bits[kTileRows] = {};
  std::int64_t rows = 0, depth = 0;
};

/// Adds to each of the sums that `bits` names the product of its row of the panel with `grad`.
template <int kWidth>
HWY_INLINE void add_dots(const float* grad, std::uint64_t bits, const float* panel, float* sums) {
  const Tag d;
  constexpr int kVectors = kWidth / kLanes;
  hn::Vec<Tag> factors[kVectors];
  HWY_UNROLL(24)
  for (std::int64_t v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(d, grad + (v * kLanes));
  for (; bits != 0; bits &= bits - 1) {
    const std::int64_t k = std::countr_zero(bits);
    const float* row = panel + (k * kWidth);
    hn::Vec<Tag> parts[3]{hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    HWY_UNROLL(24)
    for (std::int64_t v = 0; v < kVectors; ++v) {
      parts[v % 3] = hn::MulAdd(factors[v], hn::Load(d, row + (v * kLanes)), parts[v % 3]);
    }
    sums[k] += hn::ReduceSum(d, hn::Add(hn::Add(parts[0], parts[1]), parts[2]));
  }
}

template <int kWidth, bool kBackward>
void multiply(const sparse::Product& p, Range range) {
  Tile tile;
  HWY_ALIGN_MAX float panel[kDepth * kWidth], sums[kBackward ? kTileRows : 1][kDepth];
  for (std::int64_t row = range.begin; row < range.end; row += kTileRows) {
    for (std::int64_t k = 0; k < p.inner; k += kDepth) {
      tile.read<kBackward>(p, {row, std::min(row + kTileRows, range.end)}, k);
      if constexpr (kBackward) std::fill_n(sums[0], tile.rows * kDepth, 0.0F);
      for (std::int64_t column = 0; column < p.columns; column += kWidth) {
        copy_part<kWidth>(p.b, k, column, tile.depth, kWidth, panel);
        const bool prefetches = column + kWidth == p.columns && tile.rows == kTileRows && k + (2 * kDepth) <= p.inner;
        for (std::int64_t i = 0; i < tile.rows; ++i) {
          if (prefetches) prefetch_piece(p.a, row, k + kDepth, i);
          float* c = p.c + ((row + i) * p.columns) + column;
          if constexpr (kBackward) {
            add_dots<kWidth>(c, tile.bits[i], panel, sums[i]);
          } else {
            add_rows<kWidth>(tile.values[i], tile.bits[i], panel, k == 0, c);
          }
        }
      }
      for (std::int64_t i = 0; kBackward && i < tile.rows; ++i) {
        float* grad = p.grad_a + ((row + i) * p.inner) + k;
        for (std::int64_t j = 0; j < tile.depth; ++j) grad[j] = 2 * tile.values[i][j] * sums[i][j];
      }
    }
  }
}

void multiply_rows(const sparse::Product& p, Range rows) {
  if (p.grad_a != nullptr) return p.columns % 96 == 0 ? multiply<96, true>(p, rows) : multiply<64, true>(p, rows);
  p.columns % 96 == 0 ? multiply<96, false>(p, rows) : multiply<64, false>(p, rows);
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

#include "kernels/cpu/transpose.h"

#include <hwy/highway.h>

namespace keel::kernels::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t kTile = 4;

/// Memory bounds the speed, so the vectors that every processor has are enough.
HWY_INLINE void transpose_tile(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride) {
  const hn::FixedTag<float, kTile> d;
  const auto row = [&](std::int64_t i) { return hn::LoadU(d, from + (i * from_stride)); };
  const auto a = hn::InterleaveLower(d, row(0), row(2)), b = hn::InterleaveLower(d, row(1), row(3));
  const auto c = hn::InterleaveUpper(d, row(0), row(2)), e = hn::InterleaveUpper(d, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(d, a, b), d, to);
  hn::StoreU(hn::InterleaveUpper(d, a, b), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, c, e), d, to + (2 * to_stride));
  hn::StoreU(hn::InterleaveUpper(d, c, e), d, to + (3 * to_stride));
}

}  // namespace

void transpose(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride, std::int64_t rows,
               std::int64_t columns) {
  const std::int64_t tiled_rows = rows - (rows % kTile), tiled_columns = columns - (columns % kTile);
  for (std::int64_t j = 0; j < tiled_columns; j += kTile) {
    for (std::int64_t i = 0; i < tiled_rows; i += kTile) {
      transpose_tile(from + (i * from_stride) + j, from_stride, to + (j * to_stride) + i, to_stride);
    }
  }
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = i < tiled_rows ? tiled_columns : 0; j < columns; ++j) {
      to[(j * to_stride) + i] = from[(i * from_stride) + j];
    }
  }
}

}  // namespace keel::kernels::cpu

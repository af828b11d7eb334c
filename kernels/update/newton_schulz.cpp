// The iteration runs on Y = X^T. As A and B are symmetric, no product then needs a transposed operand:
//   A = Y^T Y,   B = b A + c A^T A,   Y = a Y + Y B
#include "kernels/update/newton_schulz.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/target_config.h"
#include "kernels/cpu/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update/newton_schulz.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kWidth = Pack::kSize;
/// The rows of a tile of a product. Eight vectors of sums hide the latency of their additions.
constexpr std::int64_t kTileRows = Pack::kParts == 1 ? 8 : 4;
/// A block of this many rows stays in the cache.
constexpr std::int64_t kBlockRows = 128;

std::int64_t padded(std::int64_t size) { return (size + kWidth - 1) / kWidth * kWidth; }

/// A matrix in panels of kWidth columns, each dense. Both of its sides are padded with zeros.
struct Panels {
  [[nodiscard]] float* at(std::int64_t row, std::int64_t column) const {
    return data + (column / kWidth * rows * kWidth) + (row * kWidth) + (column % kWidth);
  }
  [[nodiscard]] std::int64_t size() const { return rows * columns; }

  float* data;
  std::int64_t rows, columns;
};

struct Rounding {
  /// To the nearest bf16, ties to even.
  HWY_INLINE Pack operator()(Pack x) const {
    if (!in_bf16) return x;
    const hn::RebindToUnsigned<Floats> words;
    HWY_UNROLL(16)
    for (Vec& part : x.parts) {
      const auto bits = hn::BitCast(words, part);
      const auto half = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1)), hn::Set(words, 0x7fff));
      part = hn::BitCast(Floats(), hn::And(hn::Add(bits, half), hn::Set(words, 0xffff0000)));
    }
    return x;
  }

  bool in_bf16;
};

/// sums[i] += a[i kRowStep + k kDepthStep] b[k], over that many rows k of a panel.
template <std::int64_t kRowStep, std::int64_t kDepthStep>
HWY_INLINE void add_products(Pack (&sums)[kTileRows], const float* a, const float* b, std::int64_t depth) {
  HWY_UNROLL(4)
  for (std::int64_t k = 0; k < depth; ++k) {
    const Pack row = load_pack(b + (k * kWidth));
    HWY_UNROLL(16)
    for (std::int64_t i = 0; i < kTileRows; ++i) {
      const Vec factor = hn::Set(Floats(), a[(i * kRowStep) + (k * kDepthStep)]);
      HWY_UNROLL(16)
      for (int n = 0; n < Pack::kParts; ++n) sums[i].parts[n] = hn::MulAdd(factor, row.parts[n], sums[i].parts[n]);
    }
  }
}

/// out = y^T y, in the square blocks on and below the diagonal.
void gram_below(const Panels& y, const Panels& out) {
  for (std::int64_t first = 0; first < y.rows; first += kBlockRows) {
    const std::int64_t depth = std::min(kBlockRows, y.rows - first);
    for (std::int64_t column = 0; column < y.columns; column += kWidth) {
      for (std::int64_t row = column; row < y.columns; row += kTileRows) {
        float* tile = out.at(row, column);
        Pack sums[kTileRows];
        HWY_UNROLL(16)
        for (std::int64_t i = 0; i < kTileRows; ++i) sums[i] = first > 0 ? load_pack(tile + (i * kWidth)) : Pack(0.0F);
        add_products<1, kWidth>(sums, y.at(first, row), y.at(first, column), depth);
        HWY_UNROLL(16)
        for (std::int64_t i = 0; i < kTileRows; ++i) store_pack(tile + (i * kWidth), sums[i]);
      }
    }
  }
}

/// out = other_factor other + gram_factor y^T y, for a symmetric `other`.
void add_gram(const Panels& y, float gram_factor, const Panels& other, float other_factor, const Panels& out,
              Rounding round) {
  gram_below(y, out);
  for (std::int64_t column = 0; column < out.columns; column += kWidth) {
    float* sums = out.at(0, column);
    const float* added = other.at(0, column);
    for (std::int64_t at = column * kWidth; at < out.rows * kWidth; at += kWidth) {
      store_pack(sums + at, round((load_pack(sums + at) * gram_factor) + (load_pack(added + at) * other_factor)));
    }
    for (std::int64_t row = column + kWidth; row < out.rows; row += kWidth) {
      // NOLINTNEXTLINE(readability-suspicious-call-argument): the block across the diagonal
      transpose(out.at(row, column), kWidth, out.at(column, row), kWidth, kWidth, kWidth);
    }
  }
}

/// out = factor y + y b
void add_product(const Panels& y, float factor, const Panels& b, const Panels& out, Rounding round) {
  for (std::int64_t first = 0; first < y.rows; first += kBlockRows) {
    for (std::int64_t column = 0; column < y.columns; column += kWidth) {
      for (std::int64_t row = first; row < std::min(first + kBlockRows, y.rows); row += kTileRows) {
        Pack sums[kTileRows];
        HWY_UNROLL(16)
        for (Pack& sum : sums) sum = 0.0F;
        const float *left = y.at(row, 0), *right = b.at(0, column), *old = y.at(row, column);
        for (std::int64_t k = 0; k < y.columns; k += kWidth) {
          add_products<kWidth, 1>(sums, left + (k * y.rows), right + (k * kWidth), kWidth);
        }
        float* tile = out.at(row, column);
        HWY_UNROLL(16)
        for (std::int64_t i = 0; i < kTileRows; ++i) {
          store_pack(tile + (i * kWidth), round(sums[i] + (load_pack(old + (i * kWidth)) * factor)));
        }
      }
    }
  }
}

void normalize(const Panels& y, Rounding round) {
  double squares = 0;
  for (std::int64_t first = 0; first < y.size(); first += kWidth * kWidth) {
    Pack sums = 0.0F;
    for (std::int64_t at = first; at < first + (kWidth * kWidth); at += kWidth) {
      const Pack x = round(load_pack(y.data + at));
      sums += x * x;
    }
    squares += sum_of(sums);
  }
  const Pack norm = round(std::max(static_cast<float>(std::sqrt(squares)), kLeastNorm));
  for (std::int64_t at = 0; at < y.size(); at += kWidth) {
    store_pack(y.data + at, round(round(load_pack(y.data + at)) / norm));
  }
}

/// Copies between the matrix and Y, which is the matrix itself only if that is taller than wide.
void copy_panels(float* matrix, std::int64_t rows, std::int64_t columns, const Panels& y, bool to_panels) {
  const std::int64_t shorter = std::min(rows, columns), longer = std::max(rows, columns);
  for (std::int64_t first = 0; first < shorter; first += kWidth) {
    const std::int64_t width = std::min(kWidth, shorter - first);
    float* panel = y.at(0, first);
    if (rows > columns) {
      for (std::int64_t row = 0; row < longer; ++row) {
        float *plain = matrix + (row * shorter) + first, *packed = panel + (row * kWidth);
        std::copy_n(to_panels ? plain : packed, width, to_panels ? packed : plain);
      }
    } else if (to_panels) {
      transpose(matrix + (first * longer), longer, panel, kWidth, width, longer);
    } else {
      transpose(panel, kWidth, matrix + (first * longer), longer, longer, width);
    }
  }
}

std::int64_t scratch_size(std::int64_t rows, std::int64_t columns) {
  return 2 * padded(std::min(rows, columns)) * (padded(rows) + padded(columns));
}

void iterate(float* matrix, std::int64_t rows, std::int64_t columns, bool in_bf16, float* scratch) {
  const std::int64_t m = padded(std::min(rows, columns)), n = padded(std::max(rows, columns));
  const Rounding round{in_bf16};
  Panels y{scratch, n, m}, next{y.data + y.size(), n, m};
  const Panels gram{next.data + next.size(), m, m}, update{gram.data + gram.size(), m, m};
  std::fill_n(scratch, y.size(), 0.0F);
  copy_panels(matrix, rows, columns, y, /*to_panels=*/true);
  normalize(y, round);
  for (const auto& [a, b, c] : kNewtonSchulzFactors) {
    add_gram(y, 1, gram, 0, gram, round);
    add_gram(gram, c, gram, b, update, round);
    add_product(y, a, update, next, round);
    std::swap(y, next);
  }
  copy_panels(matrix, rows, columns, y, /*to_panels=*/false);
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(scratch_size);
HWY_EXPORT(iterate);

std::int64_t newton_schulz_scratch(std::int64_t rows, std::int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(scratch_size)(rows, columns);
}

void newton_schulz(float* matrix, std::int64_t rows, std::int64_t columns, bool in_bf16, float* scratch) {
  HWY_DYNAMIC_DISPATCH(iterate)(matrix, rows, columns, in_bf16, scratch);
}

}  // namespace keel::kernels::cpu
#endif

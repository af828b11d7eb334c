// Small matrix products in fp32 or bf16, summed in fp32. A product reads its first operand where it lies, and its
// second from a copy in panels of 16 columns. Both are read in words of 32 bits, which hold one fp32 value, or two bf16
// values that are neighbours along the inner dimension. Compiled once per target.
#if defined(KEEL_KERNELS_ATTENTION_PANELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_KERNELS_ATTENTION_PANELS_INL_H
#undef KEEL_KERNELS_ATTENTION_PANELS_INL_H
#else
#define KEEL_KERNELS_ATTENTION_PANELS_INL_H
#endif

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "kernels/cpu/pack-inl.h"
#include "kernels/cpu/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {

inline constexpr std::int64_t kPanel = Pack::kSize;
/// The sums and their factors fill the registers: with two vectors for each row under AVX2, and four under AVX-512.
inline constexpr std::int64_t kTileRows = 6;
inline constexpr int kMostPanels = Pack::kParts == 1 ? 4 : 1;

template <class T>
inline constexpr std::int64_t kInWord = std::is_same_v<T, float> ? 1 : 2;

template <class T>
constexpr std::int64_t words_for(std::int64_t values) {
  return (values + kInWord<T> - 1) / kInWord<T>;
}

/// Calls `body` with each constant below kCount. GCC unrolls a loop too late to keep its arrays in registers.
template <int kCount>
HWY_INLINE HWY_FLATTEN void unrolled(const auto& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>());
  }
}

/// The strides count values.
template <class T>
struct Matrix {
  [[nodiscard]] T* row(std::int64_t index) const { return data + (index * row_stride); }
  [[nodiscard]] Matrix from_row(std::int64_t index) const { return {row(index), row_stride, word_stride}; }

  T* data;
  std::int64_t row_stride, word_stride = kInWord<T>;
};

template <class T>
struct Scratch {
  Scratch(std::int64_t rows, std::int64_t columns)
      : values(hwy::AllocateAligned<T>(rows * columns)), matrix{values.get(), columns} {}

  hwy::AlignedFreeUniquePtr<T[]> values;
  Matrix<T> matrix;
};

/// Writes the 16 words that go down the columns from `column` on, at the row of that `word`. Zeros follow the last row.
template <class T>
HWY_INLINE void copy_words(const Matrix<T>& x, std::int64_t rows, std::int64_t word, std::int64_t column, T* to) {
  const std::int64_t row = word * kInWord<T>;
  const Pack first = load_pack(x.row(row) + column);
  if constexpr (kInWord<T> == 1) {
    store_pack(to, first);
  } else {
    const hn::RebindToUnsigned<Floats> bits;
    const hn::Repartition<T, Floats> halves;
    const Pack second = row + 1 < rows ? load_pack(x.row(row + 1) + column) : Pack(0);
    for (std::ptrdiff_t i = 0; i < Pack::kParts; ++i) {
      const auto low = hn::ShiftRight<16>(hn::BitCast(bits, first.parts[i]));
      hn::StoreU(hn::BitCast(halves, hn::Or(low, hn::BitCast(bits, second.parts[i]))), halves,
                 to + (2 * i * Pack::kLanes));
    }
  }
}

/// sum + a b in each word, where two bf16 values give two products.
template <class T>
HWY_INLINE Vec add_products(Vec a, Vec b, Vec sum) {
  if constexpr (kInWord<T> == 1) {
    return hn::MulAdd(a, b, sum);
  } else {
    const Floats d;
    const hn::Repartition<T, Floats> halves;
#if HWY_NATIVE_DOT_BF16 && HWY_ARCH_X86
    Vec unused = hn::Zero(d);
    return hn::ReorderWidenMulAccumulate(d, hn::BitCast(halves, a), hn::BitCast(halves, b), sum, unused);
#else
    return hn::Add(sum, hn::WidenMulPairwiseAdd(d, hn::BitCast(halves, a), hn::BitCast(halves, b)));
#endif
  }
}

/// Makes a matrix with dense rows, and whole panels of columns, into a first operand that is its transpose.
template <class T>
class Transposer {
 public:
  Transposer(std::int64_t rows, std::int64_t columns)
      : rows_(rows), columns_(columns), words_(kInWord<T> == 1 ? 1 : words_for<T>(rows), columns * kInWord<T>) {}

  /// The result holds until the next call.
  Matrix<T> operator()(const Matrix<T>& x) {
    if constexpr (kInWord<T> == 1) return {x.data, 1, x.row_stride};
    for (std::int64_t word = 0; word < words_for<T>(rows_); ++word) {
      for (std::int64_t column = 0; column < columns_; column += kPanel) {
        copy_words(x, rows_, word, column, words_.matrix.row(word) + (column * kInWord<T>));
      }
    }
    return {words_.matrix.data, kInWord<T>, words_.matrix.row_stride};
  }

 private:
  std::int64_t rows_, columns_;
  Scratch<T> words_;
};

/// The second operand of a product, [inner, columns].
template <class T>
class Panels {
 public:
  /// x has dense rows, and whole panels of columns.
  void take(const Matrix<T>& x, std::int64_t inner, std::int64_t columns) {
    resize(inner, columns);
    for (std::int64_t k = 0; k < words_; ++k) {
      for (std::int64_t p = 0; p < count_; ++p) {
        copy_words(x, inner, k, p * kPanel, reinterpret_cast<T*>(lines_[(p * words_) + k].at));
      }
    }
  }

  /// The transpose of x [columns, inner], with zeros up to the end of the last panel. The rows of x are whole words.
  void take_transposed(const Matrix<T>& x, std::int64_t inner, std::int64_t columns) {
    resize(inner, columns);
    std::fill(lines_.end() - words_, lines_.end(), Row<kPanel>{});
    for (std::int64_t p = 0; p < count_; ++p) {
      transpose(reinterpret_cast<const float*>(x.row(p * kPanel)), x.row_stride / kInWord<T>, lines_[p * words_].at,
                kPanel, std::min(kPanel, columns - (p * kPanel)), words_);
    }
  }

  /// c = a b, for that many rows of a, which end in whole words. The rows of c are dense, and as long as the panels.
  template <class Result>
  void multiply(const Matrix<T>& a, std::int64_t rows, const Matrix<Result>& c) const {
    for (std::int64_t row = 0; row < rows; row += kTileRows) {
      const std::int64_t last = std::min(kTileRows, rows - row) - 1;
      std::int64_t p = 0;
      for (; p + kMostPanels <= count_; p += kMostPanels) tile<kMostPanels>(a.from_row(row), last, p, c.from_row(row));
      if constexpr (kMostPanels > 2) {
        for (; p + 2 <= count_; p += 2) tile<2>(a.from_row(row), last, p, c.from_row(row));
      }
      if (p < count_) tile<1>(a.from_row(row), last, p, c.from_row(row));
    }
  }

 private:
  void resize(std::int64_t inner, std::int64_t columns) {
    words_ = words_for<T>(inner);
    count_ = (columns + kPanel - 1) / kPanel;
    lines_.resize(count_ * words_);
  }

  static HWY_INLINE Vec in_every_lane(const T* word) {
    float bits = 0;
    std::memcpy(&bits, word, sizeof(bits));
    return hn::Set(Floats(), bits);
  }

  /// Rows beyond the `last` repeat it.
  template <int kPanels, class Result>
  HWY_INLINE void tile(const Matrix<T>& a, std::int64_t last, std::int64_t panel, const Matrix<Result>& c) const {
    constexpr int kVectors = kPanels * Pack::kParts;
    Vec sums[kTileRows * kVectors];
    const T* rows[kTileRows];
    unrolled<kTileRows>([&](auto i) HWY_ATTR { rows[i] = a.row(std::min<std::int64_t>(i, last)); });
    unrolled<kTileRows * kVectors>([&](auto n) HWY_ATTR { sums[n] = hn::Zero(Floats()); });
    const std::int64_t words = words_, step = a.word_stride;
    const Row<kPanel>* line = lines_.data() + (panel * words);
    for (std::int64_t k = 0, at = 0; k < words; ++k, at += step) {
      Vec b[kVectors];
      unrolled<kVectors>(
          [&](auto v) HWY_ATTR { b[v] = line[(v / Pack::kParts * words) + k].load(v % Pack::kParts * lanes()); });
      unrolled<kTileRows * kVectors>([&](auto n) HWY_ATTR {
        sums[n] = add_products<T>(in_every_lane(rows[n / kVectors] + at), b[n % kVectors], sums[n]);
      });
    }
    unrolled<kTileRows * kVectors>([&](auto n) HWY_ATTR {
      Result* to = c.row(std::min<std::int64_t>(n / kVectors, last)) + (panel * kPanel);
      store_floats(to + (n % kVectors * lanes()), sums[n]);
    });
  }

  std::vector<Row<kPanel>> lines_;
  std::int64_t words_ = 0, count_ = 0;
};

}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

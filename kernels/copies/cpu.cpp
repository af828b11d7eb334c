#include <algorithm>
#include <type_traits>

#include "kernels/copies/copies.h"
#include "kernels/cpu/target_config.h"
#include "kernels/cpu/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copies/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
HWY_INLINE void convert(const From* from, To* to, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + Pack::kSize <= count; i += Pack::kSize) store_pack(to + i, load_pack(from + i));
  for (; i < count; ++i) to[i] = hwy::ConvertScalarTo<To>(hwy::ConvertScalarTo<float>(from[i]));
}

/// Through tiles of floats, which stay in the first-level cache.
template <class From, class To>
void copy_transposed(const MatrixCopy& copy, const From* from, To* to) {
  constexpr std::int64_t kSide = 32;
  float read[kSide * kSide], turned[kSide * kSide];
  for (std::int64_t row = 0; row < copy.rows; row += kSide) {
    for (std::int64_t column = 0; column < copy.columns; column += kSide) {
      const std::int64_t rows = std::min(kSide, copy.rows - row), columns = std::min(kSide, copy.columns - column);
      for (std::int64_t j = 0; j < columns; ++j) {
        convert(from + ((column + j) * copy.from_stride) + row, read + (j * kSide), rows);
      }
      transpose(read, kSide, turned, kSide, columns, rows);  // NOLINT(readability-suspicious-call-argument)
      for (std::int64_t i = 0; i < rows; ++i) {
        convert(turned + (i * kSide), to + ((row + i) * copy.to_stride) + column, columns);
      }
    }
  }
}

template <class From, class To>
void copy_as(const MatrixCopy& copy) {
  const auto* from = static_cast<const From*>(copy.from);
  auto* to = static_cast<To*>(copy.to);
  if (copy.is_transposed) return copy_transposed(copy, from, to);
  for (std::int64_t row = 0; row < copy.rows; ++row) {
    if (from == nullptr) {
      std::fill_n(to + (row * copy.to_stride), copy.columns, hwy::ConvertScalarTo<To>(0.0F));
    } else {
      convert(from + (row * copy.from_stride), to + (row * copy.to_stride), copy.columns);
    }
  }
}

/// In runs of rows, whose sums are then added, so that the rounding error grows slowly with their number.
template <class From>
void sum_rows(const MatrixCopy& copy) {
  constexpr std::int64_t kRun = 16;
  const auto* from = static_cast<const From*>(copy.from);
  auto* to = static_cast<float*>(copy.to);
  std::fill_n(to, copy.columns, 0.0F);
  for (std::int64_t first = 0; first < copy.rows; first += kRun) {
    const std::int64_t end = std::min<std::int64_t>(first + kRun, copy.rows);
    std::int64_t j = 0;
    for (; j + Pack::kSize <= copy.columns; j += Pack::kSize) {
      Pack sum = 0.0F;
      for (std::int64_t row = first; row < end; ++row) sum += load_pack(from + (row * copy.from_stride) + j);
      store_pack(to + j, load_pack(to + j) + sum);
    }
    for (; j < copy.columns; ++j) {
      float sum = 0;
      for (std::int64_t row = first; row < end; ++row) {
        sum += hwy::ConvertScalarTo<float>(from[(row * copy.from_stride) + j]);
      }
      to[j] += sum;
    }
  }
}

void copy_one(const MatrixCopy& copy) {
  using Half = hwy::bfloat16_t;
  if (copy.sums_rows) return copy.from_element == Element::kFloat32 ? sum_rows<float>(copy) : sum_rows<Half>(copy);
  const bool to_floats = copy.to_element == Element::kFloat32;
  if (copy.from_element == Element::kFloat32) {
    return to_floats ? copy_as<float, float>(copy) : copy_as<float, Half>(copy);
  }
  to_floats ? copy_as<Half, float>(copy) : copy_as<Half, Half>(copy);
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(copy_one);

void copy_matrices(std::span<const MatrixCopy> copies) {
  for (const MatrixCopy& copy : copies) HWY_DYNAMIC_DISPATCH(copy_one)(copy);
}

}  // namespace keel::kernels::cpu
#endif

// A token's N channels as an fp32 row: moving rows to and from tensors, and the decay. Compiled once per target.
#if defined(KEEL_KERNELS_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_KERNELS_CPU_ROWS_INL_H
#undef KEEL_KERNELS_CPU_ROWS_INL_H
#else
#define KEEL_KERNELS_CPU_ROWS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/sequence.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// At most 16 lanes, so that two vectors fit in the smallest head.
using Floats = hn::CappedTag<float, 16>;
using Vec = hn::Vec<Floats>;

template <std::size_t N>
struct alignas(64) Row {
  float at[N];

  [[nodiscard]] HWY_INLINE Vec load(std::size_t n) const { return hn::Load(Floats(), at + n); }
  HWY_INLINE void store(std::size_t n, Vec values) { hn::Store(values, Floats(), at + n); }
};

HWY_INLINE std::size_t lanes() { return hn::Lanes(Floats()); }

/// Tokens are read in blocks of this many, so that their exponentials overlap.
inline constexpr std::int64_t kBlock = 8;

/// Reads and writes the rows of one sequence, by step of the scan.
template <std::size_t N>
class Addressing {
 public:
  explicit Addressing(const Sequences& shape) : shape_(shape), offsets_(shape.tokens) {
    for (std::int64_t step = 0; step < shape.tokens; ++step) offsets_[step] = shape.offset(step);
  }

  void select(std::int64_t sequence) { start_ = shape_.start(sequence); }

  HWY_INLINE void read(const void* tensor, std::int64_t step, Row<N>& row) const {
    const std::int64_t offset = start_ + offsets_[step];
    if (shape_.element == Element::kFloat32) {
      const float* from = static_cast<const float*>(tensor) + offset;
      for (std::size_t n = 0; n < N; n += lanes()) row.store(n, hn::LoadU(Floats(), from + n));
    } else {
      const auto* from = static_cast<const hwy::bfloat16_t*>(tensor) + offset;
      for (std::size_t n = 0; n < N; n += lanes()) row.store(n, hn::PromoteTo(Floats(), hn::LoadU(Halves(), from + n)));
    }
  }

  HWY_INLINE void write(void* tensor, std::int64_t step, const Row<N>& row) const {
    const std::int64_t offset = start_ + offsets_[step];
    if (shape_.element == Element::kFloat32) {
      float* to = static_cast<float*>(tensor) + offset;
      for (std::size_t n = 0; n < N; n += lanes()) hn::StoreU(row.load(n), Floats(), to + n);
    } else {
      auto* to = static_cast<hwy::bfloat16_t*>(tensor) + offset;
      for (std::size_t n = 0; n < N; n += lanes()) hn::StoreU(hn::DemoteTo(Halves(), row.load(n)), Halves(), to + n);
    }
  }

  /// A head's rows lie a whole token apart, too far for the hardware to predict. Ignores a step out of range.
  template <class... Tensors>
  HWY_INLINE void prefetch(std::int64_t step, Tensors... tensors) const {
    if (step < 0 || step >= shape_.tokens) return;
    const std::int64_t offset = start_ + offsets_[step];
    if (shape_.element == Element::kFloat32) {
      (prefetch_row(static_cast<const float*>(tensors) + offset), ...);
    } else {
      (prefetch_row(static_cast<const hwy::bfloat16_t*>(tensors) + offset), ...);
    }
  }

 private:
  using Halves = hn::Rebind<hwy::bfloat16_t, Floats>;

  template <class T>
  static HWY_INLINE void prefetch_row(const T* row) {
    for (std::size_t n = 0; n < N; n += 64 / sizeof(T)) hwy::Prefetch(row + n);
  }

  Sequences shape_;
  std::vector<std::int64_t> offsets_;
  std::int64_t start_ = 0;
};

/// exp(x) for x up to 80, and finite beyond. Highway's Exp alone would turn a NaN into 0, and hide a broken run.
HWY_INLINE Vec bounded_exp(Vec x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(Floats(), hn::Min(x, hn::Set(Floats(), 80.0F))));
}

/// Replaces w by the rate exp(w).
template <std::size_t N>
HWY_INLINE void to_rate(Row<N>& w) {
  for (std::size_t n = 0; n < N; n += lanes()) w.store(n, bounded_exp(w.load(n)));
}

/// decay = exp(-rate). The two may be one row.
template <std::size_t N>
HWY_INLINE void to_decay(const Row<N>& rate, Row<N>& decay) {
  for (std::size_t n = 0; n < N; n += lanes()) decay.store(n, bounded_exp(hn::Neg(rate.load(n))));
}

}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

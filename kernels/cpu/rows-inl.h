// A token's N channels as an fp32 row: moving rows to and from tensors, and the decay. Compiled once per target.
#if defined(KEEL_KERNELS_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_KERNELS_CPU_ROWS_INL_H
#undef KEEL_KERNELS_CPU_ROWS_INL_H
#else
#define KEEL_KERNELS_CPU_ROWS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <numbers>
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

inline constexpr float kExpRange = 80;

/// exp(x) within 3 ulp for |x| <= kExpRange, and 0 below that. Highway's Exp takes twice the instructions to cover
/// every float, and would turn a NaN into 0, which hides a broken run.
HWY_INLINE Vec short_exp(Vec x) {
  const Floats d;
  // x = n ln 2 + f. Adding 1.5 * 2^23 rounds to the integer n, and leaves n plus the exponent's bias in the low bits.
  const Vec offset = hn::Set(d, 0x1.8p23F + 127);
  const Vec biased = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), offset);
  const Vec n = hn::Sub(biased, offset);
  const Vec f = hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::NegMulAdd(n, hn::Set(d, 0.693359375F), x));
  Vec series = hn::Set(d, 1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, f, hn::Set(d, term));
  }
  const Vec power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), biased)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -kExpRange)), hn::Mul(series, power));
}

/// Replaces w by the rate exp(w), kept finite.
template <std::size_t N>
HWY_INLINE void to_rate(Row<N>& w) {
  const Vec most = hn::Set(Floats(), kExpRange);
  for (std::size_t n = 0; n < N; n += lanes()) {
    w.store(n, short_exp(hn::IfThenElse(hn::Gt(w.load(n), most), most, w.load(n))));  // Min would drop a NaN
  }
}

/// decay = exp(-rate). The two may be one row.
template <std::size_t N>
HWY_INLINE void to_decay(const Row<N>& rate, Row<N>& decay) {
  for (std::size_t n = 0; n < N; n += lanes()) decay.store(n, short_exp(hn::Neg(rate.load(n))));
}

}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// The vector vocabulary of element-wise maths, on the CPU. kernels/cuda/pack.h has the same names.
// Compiled once per target.
#if defined(KEEL_KERNELS_CPU_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_KERNELS_CPU_PACK_INL_H
#undef KEEL_KERNELS_CPU_PACK_INL_H
#else
#define KEEL_KERNELS_CPU_PACK_INL_H
#endif

#include <cmath>

#include "kernels/cpu/rows-inl.h"

#define KEEL_INLINE HWY_INLINE

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {

/// A cache line of floats, in as many vectors as that takes.
struct Pack {
  static constexpr int kSize = 16;
  static constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));
  static constexpr int kParts = kSize / kLanes;

  Pack() = default;
  HWY_INLINE Pack(float value) {
    HWY_UNROLL(16)
    for (Vec& part : parts) part = hn::Set(Floats(), value);
  }

  Vec parts[kParts];
};

/// The Pack whose part `i` is the expression.
#define KEEL_EACH_PART(...)                                             \
  Pack result;                                                          \
  HWY_UNROLL(16)                                                        \
  for (int i = 0; i < Pack::kParts; ++i) result.parts[i] = __VA_ARGS__; \
  return result

HWY_INLINE Pack operator+(const Pack& a, const Pack& b) { KEEL_EACH_PART(hn::Add(a.parts[i], b.parts[i])); }
HWY_INLINE Pack operator-(const Pack& a, const Pack& b) { KEEL_EACH_PART(hn::Sub(a.parts[i], b.parts[i])); }
HWY_INLINE Pack operator*(const Pack& a, const Pack& b) { KEEL_EACH_PART(hn::Mul(a.parts[i], b.parts[i])); }
HWY_INLINE Pack operator/(const Pack& a, const Pack& b) { KEEL_EACH_PART(hn::Div(a.parts[i], b.parts[i])); }
HWY_INLINE Pack operator-(const Pack& a) { KEEL_EACH_PART(hn::Neg(a.parts[i])); }
HWY_INLINE void operator+=(Pack& a, const Pack& b) { a = a + b; }

HWY_INLINE Pack abs(const Pack& a) { KEEL_EACH_PART(hn::Abs(a.parts[i])); }
HWY_INLINE Pack sqrt(const Pack& a) { KEEL_EACH_PART(hn::Sqrt(a.parts[i])); }
/// Requires a >= 1.
HWY_INLINE Pack reciprocal(const Pack& a) { return 1.0F / a; }
/// Requires a <= 80.
HWY_INLINE Pack exp(const Pack& a) { KEEL_EACH_PART(short_exp(a.parts[i])); }

/// a < b ? yes : no
HWY_INLINE Pack if_less(const Pack& a, const Pack& b, const Pack& yes, const Pack& no) {
  KEEL_EACH_PART(hn::IfThenElse(hn::Lt(a.parts[i], b.parts[i]), yes.parts[i], no.parts[i]));
}

HWY_INLINE float inverse_root(float x) { return 1 / std::sqrt(x); }

HWY_INLINE float sum_of(const Pack& a) {
  Vec sum = a.parts[0];
  HWY_UNROLL(16)
  for (int i = 1; i < Pack::kParts; ++i) sum = hn::Add(sum, a.parts[i]);
  return hn::ReduceSum(Floats(), sum);
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_floats(Tag tag, const float* from) {
  return hn::LoadU(tag, from);
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_floats(Tag tag, const hwy::bfloat16_t* from) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<hwy::bfloat16_t, Tag>(), from));
}

/// From any address.
template <class T>
HWY_INLINE Pack load_pack(const T* from) {
  KEEL_EACH_PART(load_floats(Floats(), from + std::ptrdiff_t{i} * Pack::kLanes));
}

/// Half a pack from each address.
template <class T>
HWY_INLINE Pack load_halves(const T* low, const T* high) {
#if HWY_MAX_BYTES >= 64
  const hn::Half<Floats> half;
  KEEL_EACH_PART(hn::Combine(Floats(), load_floats(half, high), load_floats(half, low)));
#else
  constexpr std::ptrdiff_t kHalf = Pack::kParts / 2;
  KEEL_EACH_PART(load_floats(Floats(), (i < kHalf ? low : high) + (i % kHalf * Pack::kLanes)));
#endif
}

HWY_INLINE void store_floats(float* to, Vec a) { hn::StoreU(a, Floats(), to); }

HWY_INLINE void store_floats(hwy::bfloat16_t* to, Vec a) {
  const hn::Rebind<hwy::bfloat16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, a), halves, to);
}

template <class T>
HWY_INLINE void store_pack(T* to, const Pack& a) {
  HWY_UNROLL(16)
  for (std::ptrdiff_t i = 0; i < Pack::kParts; ++i) store_floats(to + (i * Pack::kLanes), a.parts[i]);
}

#undef KEEL_EACH_PART

}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

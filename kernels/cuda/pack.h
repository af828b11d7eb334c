// The vector vocabulary of element-wise maths, in a GPU thread. kernels/cpu/pack-inl.h has the same names.
#pragma once

#include <cmath>
#include <numbers>
#include <type_traits>

#include "kernels/cuda/basics.h"

#define KEEL_INLINE __device__ __forceinline__

namespace keel::kernels::KEEL_GPU {

struct Pack {
  static constexpr int kSize = 4;

  Pack() = default;
  KEEL_INLINE Pack(float value) : parts{value, value, value, value} {}
  KEEL_INLINE Pack(float a, float b, float c, float d) : parts{a, b, c, d} {}

  float parts[kSize];
};

/// The Pack whose part `i` is the expression.
#define KEEL_EACH_PART(...)                             \
  const auto part = [&](int i) { return __VA_ARGS__; }; \
  return { part(0), part(1), part(2), part(3) }

KEEL_INLINE Pack operator+(const Pack& a, const Pack& b) { KEEL_EACH_PART(a.parts[i] + b.parts[i]); }
KEEL_INLINE Pack operator-(const Pack& a, const Pack& b) { KEEL_EACH_PART(a.parts[i] - b.parts[i]); }
KEEL_INLINE Pack operator*(const Pack& a, const Pack& b) { KEEL_EACH_PART(a.parts[i] * b.parts[i]); }
KEEL_INLINE Pack operator/(const Pack& a, const Pack& b) { KEEL_EACH_PART(a.parts[i] / b.parts[i]); }
KEEL_INLINE Pack operator-(const Pack& a) { KEEL_EACH_PART(-a.parts[i]); }
KEEL_INLINE void operator+=(Pack& a, const Pack& b) { a = a + b; }

KEEL_INLINE Pack abs(const Pack& a) { KEEL_EACH_PART(fabsf(a.parts[i])); }
KEEL_INLINE Pack sqrt(const Pack& a) { KEEL_EACH_PART(sqrtf(a.parts[i])); }
/// Requires a >= 1.
KEEL_INLINE Pack reciprocal(const Pack& a) { KEEL_EACH_PART(fast_reciprocal(a.parts[i])); }
/// Requires a <= 80.
KEEL_INLINE Pack exp(const Pack& a) { KEEL_EACH_PART(fast_exp2(a.parts[i] * std::numbers::log2e_v<float>)); }

/// a < b ? yes : no
KEEL_INLINE Pack if_less(const Pack& a, const Pack& b, const Pack& yes, const Pack& no) {
  KEEL_EACH_PART(a.parts[i] < b.parts[i] ? yes.parts[i] : no.parts[i]);
}

#undef KEEL_EACH_PART

KEEL_INLINE float inverse_root(float x) { return fast_reciprocal(sqrtf(x)); }

KEEL_INLINE float sum_of(const Pack& a) { return (a.parts[0] + a.parts[1]) + (a.parts[2] + a.parts[3]); }

// A pack's address must be a multiple of its size in memory.
KEEL_INLINE Pack load_pack(const float* from) {
  const float4 x = load(reinterpret_cast<const float4*>(from));
  return {x.x, x.y, x.z, x.w};
}

KEEL_INLINE void store_pack(float* to, const Pack& a) {
  store(reinterpret_cast<float4*>(to), make_float4(a.parts[0], a.parts[1], a.parts[2], a.parts[3]));
}

/// Between floats and the bits of bf16 or fp16.
template <class T>
struct NarrowPack {
  using Bits = std::conditional_t<std::is_same_v<T, BFloat16>, __nv_bfloat16_raw, __half_raw>;

  static KEEL_INLINE float widen(unsigned bits) {
    Bits raw;
    raw.x = static_cast<unsigned short>(bits);
    return static_cast<float>(T(raw));
  }

  static KEEL_INLINE unsigned narrow(float value) { return static_cast<Bits>(T(value)).x; }
};

template <class T>
KEEL_INLINE Pack load_pack(const T* from) {
  using Narrow = NarrowPack<T>;
  const uint2 x = load(reinterpret_cast<const uint2*>(from));
  return {Narrow::widen(x.x), Narrow::widen(x.x >> 16U), Narrow::widen(x.y), Narrow::widen(x.y >> 16U)};
}

template <class T>
KEEL_INLINE void store_pack(T* to, const Pack& a) {
  const auto pair = [&](int i) {
    return NarrowPack<T>::narrow(a.parts[i]) | NarrowPack<T>::narrow(a.parts[i + 1]) << 16U;
  };
  store(reinterpret_cast<uint2*>(to), make_uint2(pair(0), pair(2)));
}

}  // namespace keel::kernels::KEEL_GPU

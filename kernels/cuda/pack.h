// The vector vocabulary of element-wise maths, in a GPU thread. kernels/cpu/pack-inl.h has the same names.
#pragma once

#include <cmath>
#include <numbers>
#include <type_traits>

#include "kernels/cuda/basics.h"

#define KEEL_INLINE __device__ __forceinline__

namespace keel::kernels::KEEL_GPU {

/// The pack whose part `i` is the expression.
#define KEEL_EACH_PART(...)                                                    \
  PackOf result;                                                               \
  _Pragma("unroll") for (int i = 0; i < N; ++i) result.parts[i] = __VA_ARGS__; \
  return result

/// A kernel names the size that it works with `Pack`. The functions are friends so that they take plain floats too.
template <int N>
struct PackOf {
  static constexpr int kSize = N;

  PackOf() = default;
  KEEL_INLINE PackOf(float value) {
#pragma unroll
    for (float& part : parts) part = value;
  }

  friend KEEL_INLINE PackOf operator+(const PackOf& a, const PackOf& b) { KEEL_EACH_PART(a.parts[i] + b.parts[i]); }
  friend KEEL_INLINE PackOf operator-(const PackOf& a, const PackOf& b) { KEEL_EACH_PART(a.parts[i] - b.parts[i]); }
  friend KEEL_INLINE PackOf operator*(const PackOf& a, const PackOf& b) { KEEL_EACH_PART(a.parts[i] * b.parts[i]); }
  friend KEEL_INLINE PackOf operator/(const PackOf& a, const PackOf& b) { KEEL_EACH_PART(a.parts[i] / b.parts[i]); }
  friend KEEL_INLINE PackOf operator-(const PackOf& a) { KEEL_EACH_PART(-a.parts[i]); }
  friend KEEL_INLINE void operator+=(PackOf& a, const PackOf& b) { a = a + b; }

  friend KEEL_INLINE PackOf abs(const PackOf& a) { KEEL_EACH_PART(fabsf(a.parts[i])); }
  friend KEEL_INLINE PackOf sqrt(const PackOf& a) { KEEL_EACH_PART(sqrtf(a.parts[i])); }
  /// Requires a >= 1.
  friend KEEL_INLINE PackOf reciprocal(const PackOf& a) { KEEL_EACH_PART(fast_reciprocal(a.parts[i])); }
  /// Requires a <= 80.
  friend KEEL_INLINE PackOf exp(const PackOf& a) {
    KEEL_EACH_PART(fast_exp2(a.parts[i] * std::numbers::log2e_v<float>));
  }

  /// a < b ? yes : no
  friend KEEL_INLINE PackOf if_less(const PackOf& a, const PackOf& b, const PackOf& yes, const PackOf& no) {
    KEEL_EACH_PART(a.parts[i] < b.parts[i] ? yes.parts[i] : no.parts[i]);
  }

  friend KEEL_INLINE float sum_of(const PackOf& a) {
    float sum = (a.parts[0] + a.parts[1]) + (a.parts[2] + a.parts[3]);
    if constexpr (N == 8) sum += (a.parts[4] + a.parts[5]) + (a.parts[6] + a.parts[7]);
    return sum;
  }

  static_assert(N == 4 || N == 8);
  float parts[N];
};

#undef KEEL_EACH_PART

/// A pack as it lies in memory, in the type T. It moves in accesses of 16 bytes, and its address must be a multiple of
/// that. In bf16 or fp16 it takes half the registers of the pack.
template <class T, int N>
class StoredPack {
 public:
  StoredPack() = default;

  explicit KEEL_INLINE StoredPack(const T* from) {
#pragma unroll
    for (int i = 0; i < kAccesses; ++i) {
      const uint4 x = load(reinterpret_cast<const uint4*>(from) + i);
      words_[i][0] = x.x, words_[i][1] = x.y, words_[i][2] = x.z, words_[i][3] = x.w;
    }
  }

  explicit KEEL_INLINE StoredPack(const PackOf<N>& pack) {
#pragma unroll
    for (int i = 0; i < 4 * kAccesses; ++i) words_[i / 4][i % 4] = narrow(pack.parts + (i * kPerWord));
  }

  [[nodiscard]] KEEL_INLINE PackOf<N> values() const {
    PackOf<N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.parts[i] = widen(words_[i / kPerWord / 4][i / kPerWord % 4], i % kPerWord);
    return pack;
  }

  /// With only those bits of each word.
  [[nodiscard]] KEEL_INLINE StoredPack masked(std::uint32_t bits) const {
    StoredPack pack;
#pragma unroll
    for (int i = 0; i < 4 * kAccesses; ++i) pack.words_[i / 4][i % 4] = words_[i / 4][i % 4] & bits;
    return pack;
  }

  KEEL_INLINE void store_to(T* to) const {
#pragma unroll
    for (int i = 0; i < kAccesses; ++i) {
      store(reinterpret_cast<uint4*>(to) + i, make_uint4(words_[i][0], words_[i][1], words_[i][2], words_[i][3]));
    }
  }

 private:
  static constexpr int kPerWord = sizeof(std::uint32_t) / sizeof(T);
  static constexpr int kAccesses = N * sizeof(T) / sizeof(uint4);

  static KEEL_INLINE std::uint32_t narrow(const float* values) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      return same_bits<std::uint32_t>(__floats2bfloat162_rn(values[0], values[1]));
    } else if constexpr (std::is_same_v<T, __half>) {
      return same_bits<std::uint32_t>(__floats2half2_rn(values[0], values[1]));
    } else {
      return same_bits<std::uint32_t>(values[0]);
    }
  }

  static KEEL_INLINE float widen(std::uint32_t word, [[maybe_unused]] int place) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      return same_bits<float>(place == 0 ? word << 16U : word & 0xffff0000U);
    } else if constexpr (std::is_same_v<T, __half>) {
      return place == 0 ? __low2float(same_bits<__half2>(word)) : __high2float(same_bits<__half2>(word));
    } else {
      return same_bits<float>(word);
    }
  }

  std::uint32_t words_[kAccesses][4] = {};
};

}  // namespace keel::kernels::KEEL_GPU

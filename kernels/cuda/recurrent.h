// What the recurrent kernels share. A block has N threads, and each keeps one row or one column of the state in
// registers. A product that sums along that line then needs nothing from other threads but the token's own vectors.
#pragma once

#include <array>

#include "kernels/cuda/basics.h"

namespace keel::kernels::KEEL_GPU {

/// An N-vector in shared memory, of which each thread writes its own channel and reads all.
template <int N>
class alignas(float4) Vector {
 public:
  __device__ __forceinline__ void set_own(float value) { store(&channels_[thread_index()], value); }
  [[nodiscard]] __device__ __forceinline__ float own() const { return load(&channels_[thread_index()]); }
  [[nodiscard]] __device__ __forceinline__ float4 four_from(int n) const {
    return load(reinterpret_cast<const float4*>(&channels_[n]));
  }

 private:
  float channels_[N];
};

/// Calls `visit(n, vectors[n]...)` for every channel.
template <int N, class Visit, class... Vectors>
__device__ __forceinline__ void for_each_channel(const Visit& visit, const Vectors&... vectors) {
  const auto four = [&](int n, const auto&... values) {
    visit(n, values.x...);
    visit(n + 1, values.y...);
    visit(n + 2, values.z...);
    visit(n + 3, values.w...);
  };
#pragma unroll
  for (int n = 0; n < N; n += 4) four(n, vectors.four_from(n)...);
}

/// The sum over the channels of `term(n, vectors[n]...)`, in four chains that do not wait for each other.
template <int N, class Term, class... Vectors>
__device__ __forceinline__ float sum_of(const Term& term, const Vectors&... vectors) {
  float sums[4] = {};
  for_each_channel<N>([&](int n, auto... values) { sums[n % 4] += term(n, values...); }, vectors...);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// A thread's row or column of a state.
template <int N>
struct Line {
  [[nodiscard]] __device__ __forceinline__ float dot(const Vector<N>& x) const {
    return sum_of<N>([&](int n, float x) { return at[n] * x; }, x);
  }

  /// `copy` holds the lines of all threads, interleaved so that they read and write it together.
  __device__ __forceinline__ void save(float* copy) const {
    for_each_channel<N>([&](int n) { store(&copy[(n * N) + thread_index()], at[n]); });
  }
  [[nodiscard]] __device__ __forceinline__ float dot_saved(const float* copy) const {
    return sum_of<N>([&](int n) { return at[n] * load(&copy[(n * N) + thread_index()]); });
  }

  float at[N] = {};
};

/// Where a block keeps the state from before `step`, which is a multiple of `kEvery`.
template <int N, int kEvery>
__device__ __forceinline__ float* saved_state(float* states, const Scan& scan, int step) {
  return states + (((block_index().x * divide_up(scan.tokens, kEvery)) + (step / kEvery)) * N * N);
}

template <class T>
__device__ __forceinline__ float read(const T* tensor, std::int64_t at) {
  return static_cast<float>(load(tensor + at));
}

template <class T>
__device__ __forceinline__ void write(T* tensor, std::int64_t at, float value) {
  store(tensor + at, T(value));
}

enum class Time : bool { kForwards, kBackwards };

/// Goes through the sequence a group of tokens at a time: `fetch(token, at)` for the whole group, so that its loads
/// are in flight together, and then `visit(token, at, step)` for each. `at` is the offset of the thread's own channel.
template <int N, Time kTime, class Token, int kGroup, class Fetch, class Visit>
__device__ __forceinline__ void for_each_token(const Scan& scan, Token (&tokens)[kGroup], const Fetch& fetch,
                                               const Visit& visit) {
  const int groups = static_cast<int>(divide_up(scan.tokens, kGroup));
  for (int group = 0; group < groups; ++group) {
    const int first = kGroup * (kTime == Time::kForwards ? group : groups - 1 - group);
    const int count = scan.tokens - first < kGroup ? scan.tokens - first : kGroup;
    sync_block();
#pragma unroll 4
    for (int i = 0; i < count; ++i) fetch(tokens[i], scan.offset<N>(first + i) + thread_index());
    sync_block();
#pragma unroll 1
    for (int turn = 0; turn < count; ++turn) {
      const int i = kTime == Time::kForwards ? turn : count - 1 - turn;
      visit(tokens[i], scan.offset<N>(first + i) + thread_index(), first + i);
    }
  }
}

inline constexpr int kOldestForRecurrent = 70;
inline constexpr std::array kRecurrentElements{Element::kFloat32, Element::kBFloat16, Element::kFloat16};

/// The sums are fp32, so in 16 bits only the results are rounded: by up to 2^-8 in bf16, and 2^-11 in fp16.
inline double recurrent_tolerance(Element element) {
  if (element == Element::kFloat32) return 1e-5;
  return element == Element::kBFloat16 ? 4e-3 : 5e-4;
}

constexpr std::int64_t element_bytes(const Sequences& shape) { return shape.element == Element::kFloat32 ? 4 : 2; }

/// Calls `action.template operator()<T>()` with the element type.
void with_element(const Sequences& shape, const auto& action) {
  if (shape.element == Element::kFloat32) {
    action.template operator()<float>();
  } else if (shape.element == Element::kBFloat16) {
    action.template operator()<BFloat16>();
  } else {
    action.template operator()<__half>();
  }
}

/// Calls `action.template operator()<T, N>()` with the element type and the head size.
void with_types(const Sequences& shape, const auto& action) {
  with_head_size(shape, [&]<int N>() { with_element(shape, [&]<class T>() { action.template operator()<T, N>(); }); });
}

}  // namespace keel::kernels::KEEL_GPU

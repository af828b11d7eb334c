#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>
#include <vector>

#include "kernels/cpu/target_config.h"
#include "kernels/wkv4/wkv4.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/wkv4/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

using Real = Pack;
static_assert(Pack::kSize == kWkv4Strip);

#include "kernels/wkv4/maths-inl.h"

/// GCC copies a whole struct in 16-byte pieces, which a vector load then has to wait for.
HWY_INLINE Pack copy(const Pack& x) { return load_pack(reinterpret_cast<const float*>(&x)); }

/// The weights relative to the channel's largest key, with exp(k - that) in the place of k. The token with that key
/// weighs at least exp(-|w| T - |u|) in every y, so under a mild decay whatever underflows is negligible.
struct PlainWeights {
  template <int N>
  struct State {
    static HWY_INLINE State empty() { return {}; }

    Sums<N> sums;
  };

  static bool suit(float w, float u, std::int64_t tokens) {
    return std::abs(w) <= 1 && (std::abs(w) * static_cast<float>(tokens)) + std::abs(u) <= 48;
  }

  template <int N>
  HWY_INLINE void pass(State<N>& side, const Pack& key, const Pack& a, const Pack& b) const {
    Pack(&sum)[N] = side.sums.of;
    side.sums.recede(1.0F);
    if constexpr (N == 2) {
      sum[0] += (key * a) - (loss * sum[0]);
      sum[1] += (key * b) - (loss * sum[1]);
    } else {  // the keys of the backward pass are 1
      sum[0] += a - (loss * sum[0]);
      sum[1] += b - (loss * sum[1]);
      sum[2] = sum[2] - (loss * sum[2]);
      sum[3] = sum[3] - (loss * sum[3]);
    }
  }

  [[nodiscard]] static HWY_INLINE Pack weight(const State<4>& /*side*/, const Pack& key) { return copy(key); }

  [[nodiscard]] HWY_INLINE Average average(const State<2>& left, const State<2>& right, const Pack& key,
                                           const Pack& v) const {
    Pack self = key * bonus, scale = 1.0F / (left.sums.of[1] + right.sums.of[1] + self);
    return {(left.sums.of[0] + right.sums.of[0] + (self * v)) * scale, 1.0F, scale, self * scale};
  }

  /// 1 - exp(-w), which unlike exp(-w) keeps all the digits of a small w; and exp(u).
  Pack loss, bonus;
};

/// A strip's channels in a row of a tensor. Those beyond the width read as zero.
template <class T>
HWY_INLINE Pack load_strip(const void* tensor, std::int64_t at, std::int64_t count) {
  const T* from = static_cast<const T*>(tensor) + at;
  if (HWY_LIKELY(count == Pack::kSize)) return load_pack(from);
  std::array<T, Pack::kSize> padded{};
  std::copy_n(from, count, padded.begin());
  return load_pack(padded.data());
}

template <class T>
HWY_INLINE void store_strip(void* tensor, std::int64_t at, std::int64_t count, const Pack& values) {
  T* to = static_cast<T*>(tensor) + at;
  if (HWY_LIKELY(count == Pack::kSize)) return store_pack(to, values);
  std::array<T, Pack::kSize> padded{};
  store_pack(padded.data(), values);
  std::copy_n(padded.begin(), count, to);
}

/// The forward pass, or with `grad_y` the backward pass, which computes y again.
template <class T, bool kBackward>
class Sweeps {
 public:
  Sweeps(const Sequences& shape, const Wkv4Inputs& in, const void* grad_y, const Wkv4Gradients& out)
      : shape_(shape), in_(in), grad_y_(grad_y), out_(out), offsets_(shape.tokens) {
    for (std::int64_t t = 0; t < shape.tokens; ++t) offsets_[t] = shape.offset(t);
  }

  void run(std::int64_t strip) {
    const std::int64_t width = shape_.heads * shape_.head_size, per_image = wkv4_strips_per_image(shape_);
    const std::int64_t image = strip / per_image, first = strip % per_image * Pack::kSize;
    count_ = std::min<std::int64_t>(Pack::kSize, width - first);
    start_ = (image * shape_.tokens * width) + first;
    const float *w = static_cast<const float*>(in_.w) + first, *u = static_cast<const float*>(in_.u) + first;
    std::array<float, Pack::kSize> loss{};
    bool is_plain = true;
    for (std::int64_t c = 0; c < count_; ++c) {
      is_plain &= PlainWeights::suit(w[c], u[c], shape_.tokens);
      loss[c] = -std::expm1(-w[c]);
    }
    const Pack bonus = load_strip<float>(u, 0, count_);
    if (is_plain) {
      sweep(PlainWeights{load_pack(loss.data()), exp(bonus)}, plain_, (image * width) + first);
    } else {
      sweep(PivotedWeights{load_strip<float>(w, 0, count_), bonus}, pivoted_, (image * width) + first);
    }
  }

 private:
  template <class Weights>
  struct alignas(64) Token {
    Pack key, v;
    typename Weights::template State<2> right;
  };

  struct alignas(64) StoredFlow {
    Flow flow;
  };

  /// `row` is the strip's offset in the gradients of w and u.
  template <class Weights>
  HWY_NOINLINE void sweep(const Weights& given, std::vector<Token<Weights>>& tape, std::int64_t row) {
    Weights weights = given;  // which no store can then change
    const std::int64_t tokens = shape_.tokens, count = count_, start = start_, *offsets = offsets_.data();
    // A strip's rows lie too far apart for the hardware to predict, so the next strip's are fetched along the way.
    const auto prefetch = [&](const void* tensor, std::int64_t t) {
      hwy::Prefetch(static_cast<const T*>(tensor) + start + offsets[t] + count);
    };
    tape.resize(tokens);
    if (kBackward) flows_.resize(tokens);
    Token<Weights>* const x = tape.data();
    StoredFlow* const flows = flows_.data();

    Pack largest = kNoKey;
    for (std::int64_t t = 0; t < tokens; ++t) {
      x[t].key = load_strip<T>(in_.k, start + offsets[t], count);
      largest = larger(largest, x[t].key);
    }
    auto left = Weights::template State<2>::empty(), right = left;
    for (std::int64_t t = tokens - 1; t >= 0; --t) {
      prefetch(in_.k, t);
      prefetch(kBackward ? grad_y_ : out_.v, t);
      if constexpr (std::is_same_v<Weights, PlainWeights>) x[t].key = exp(x[t].key - largest);
      x[t].v = load_strip<T>(in_.v, start + offsets[t], count);
      x[t].right = right;
      weights.pass(right, x[t].key, x[t].v, 1.0F);
    }
    auto before = Weights::template State<4>::empty(), after = before;
    Pack grad_w = 0.0F, grad_u = 0.0F;
    for (std::int64_t t = 0; t < tokens; ++t) {
      prefetch(in_.v, t);
      Average average = weights.average(left, x[t].right, x[t].key, x[t].v);
      weights.pass(left, x[t].key, x[t].v, 1.0F);
      if constexpr (kBackward) {
        prefetch(out_.k, t);
        Flow flow = start_flow(average, x[t].v, load_strip<T>(grad_y_, start + offsets[t], count));
        grad_u += flow.grad_k;
        grad_w += collect(weights, before, x[t].key, x[t].v, flow);
        flows[t].flow = {copy(flow.key), copy(flow.g), copy(flow.g_y), copy(flow.grad_k), copy(flow.grad_v)};
      } else {
        store_strip<T>(out_.v, start + offsets[t], count, average.y);
      }
    }
    if constexpr (kBackward) {
      for (std::int64_t t = tokens - 1; t >= 0; --t) {
        prefetch(out_.v, t);
        Flow& flow = flows[t].flow;
        grad_w += collect(weights, after, x[t].key, x[t].v, flow);
        store_strip<T>(out_.k, start + offsets[t], count, flow.grad_k);
        store_strip<T>(out_.v, start + offsets[t], count, flow.grad_v);
      }
      store_strip<float>(out_.w, row, count, grad_w);
      store_strip<float>(out_.u, row, count, grad_u);
    }
  }

  Sequences shape_;
  Wkv4Inputs in_;
  const void* grad_y_;
  /// The forward pass has y in the place of v.
  Wkv4Gradients out_;
  std::vector<std::int64_t> offsets_;
  std::vector<Token<PlainWeights>> plain_;
  std::vector<Token<PivotedWeights>> pivoted_;
  std::vector<StoredFlow> flows_;
  std::int64_t start_ = 0, count_ = 0;
};

template <class T, bool kBackward>
void run_strips(const Sequences& shape, Range strips, const Wkv4Inputs& in, const void* grad_y,
                const Wkv4Gradients& out) {
  Sweeps<T, kBackward> sweeps(shape, in, grad_y, out);
  for (std::int64_t strip = strips.begin; strip < strips.end; ++strip) sweeps.run(strip);
}

void run_pass(const Sequences& shape, Range strips, const Wkv4Inputs& in, const void* grad_y,
              const Wkv4Gradients& out) {
  const bool is_fp32 = shape.element == Element::kFloat32;
  const auto forward = is_fp32 ? run_strips<float, false> : run_strips<hwy::bfloat16_t, false>;
  const auto backward = is_fp32 ? run_strips<float, true> : run_strips<hwy::bfloat16_t, true>;
  (grad_y != nullptr ? backward : forward)(shape, strips, in, grad_y, out);
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(run_pass);

void wkv4_forward(const Sequences& shape, Range strips, const Wkv4Inputs& in, void* y) {
  HWY_DYNAMIC_DISPATCH(run_pass)(shape, strips, in, nullptr, {nullptr, y, nullptr, nullptr});
}

void wkv4_backward(const Sequences& shape, Range strips, const Wkv4Inputs& in, const void* grad_y,
                   const Wkv4Gradients& grad) {
  HWY_DYNAMIC_DISPATCH(run_pass)(shape, strips, in, grad_y, grad);
}

}  // namespace keel::kernels::cpu
#endif

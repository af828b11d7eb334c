// A vector holds neighbouring channels. The scan takes 16 tokens at a time through all the vectors of its part, so that
// the three small matrix products of the step run from registers, and each row of u is read in one piece.
#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <numbers>
#include <vector>

#include "kernels/cpu/target_config.h"
#include "kernels/selective_scan/selective_scan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/selective_scan/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

using Buffer = hwy::AlignedVector<float>;

constexpr std::int64_t kSteps = kSelectiveSteps;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(Floats()));
/// The rows of a product that are held in registers.
constexpr std::int64_t kRows = 8;
/// The tokens whose exponentials are interleaved, since each is a long chain of dependent instructions.
constexpr std::int64_t kTogether = 4;

constexpr std::int64_t round_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size * size; }

HWY_INLINE Vec all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vec get(const float* vectors, std::int64_t i) { return hn::Load(Floats(), vectors + (i * kLanes)); }
HWY_INLINE void put(float* vectors, std::int64_t i, Vec value) { hn::Store(value, Floats(), vectors + (i * kLanes)); }
HWY_INLINE void add_to(float* vectors, std::int64_t i, Vec term) { put(vectors, i, hn::Add(get(vectors, i), term)); }

/// A vector for each token of a chunk.
struct alignas(64) Tile {
  HWY_INLINE Vec operator[](std::int64_t step) const { return get(at, step); }
  HWY_INLINE void set(std::int64_t step, Vec value) { put(at, step, value); }

  float at[kSteps * kLanes];
};

/// out[i] = start[i * kStartStride] + sum_k scalars[i * kRowStride + k * kInnerStride] * vectors[k], for kRows rows.
template <std::int64_t kRowStride, std::int64_t kInnerStride, std::int64_t kStartStride = 1>
HWY_INLINE void product(const float* scalars, const float* vectors, std::int64_t inner, const float* start,
                        float* out) {
  Vec sums[kRows];
  HWY_UNROLL(8)
  for (std::int64_t i = 0; i < kRows; ++i) sums[i] = get(start, i * kStartStride);
  for (std::int64_t k = 0; k < inner; ++k) {
    const Vec factor = get(vectors, k);
    HWY_UNROLL(8)
    for (std::int64_t i = 0; i < kRows; ++i) {
      sums[i] = hn::MulAdd(all(scalars[(i * kRowStride) + (k * kInnerStride)]), factor, sums[i]);
    }
  }
  HWY_UNROLL(8)
  for (std::int64_t i = 0; i < kRows; ++i) put(out, i, sums[i]);
}

/// Runs the statement for each `i` of the tokens that go together.
#undef KEEL_TOGETHER
#define KEEL_TOGETHER(...) \
  HWY_UNROLL(4)            \
  for (std::int64_t i = 0; i < kTogether; ++i) __VA_ARGS__

/// 1 + x (terms[last] + x (... + x terms[0]))
template <std::size_t kTerms>
HWY_INLINE void series(const Vec (&x)[kTogether], const std::array<float, kTerms>& terms, Vec (&sum)[kTogether]) {
  KEEL_TOGETHER(sum[i] = all(terms[0]));
  HWY_UNROLL(16)
  for (std::size_t k = 1; k < kTerms; ++k) KEEL_TOGETHER(sum[i] = hn::MulAdd(sum[i], x[i], all(terms[k])));
  KEEL_TOGETHER(sum[i] = hn::MulAdd(sum[i], x[i], all(1)));
}

/// Replaces x <= 0 by 2^x, within 2 ulp, or by 0 where that would be subnormal. It passes a NaN on.
HWY_INLINE void raise_two(Vec (&x)[kTogether]) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that plus the exponent's bias in the low bits.
  const Vec offset = all(0x1.8p23F + 127);
  Vec power[kTogether], fraction[kTogether];
  KEEL_TOGETHER({
    x[i] = hn::IfThenElse(hn::Lt(x[i], all(-126)), all(-127), x[i]);  // Max would drop a NaN
    const Vec biased = hn::Add(x[i], offset);
    const auto bits = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), biased));
    power[i] = hn::BitCast(Floats(), bits);
    fraction[i] = hn::Sub(x[i], hn::Sub(biased, offset));
  });
  series(fraction,
         std::array{0.000154531629F, 0.00133908634F, 0.00961808256F, 0.0555035711F, 0.240226508F, 0.693147188F}, x);
  KEEL_TOGETHER(x[i] = hn::Mul(x[i], power[i]));
}

/// Replaces s by softplus(s) = max(s, 0) + log(1 + e), with e = exp(-|s|). `slope` gets its derivative, unless null.
HWY_INLINE void softplus(Tile& s, std::int64_t steps, Tile* slope) {
  // Chebyshev's interpolation of log(1 + e) / e on [0, 1], which is off by 2.3e-8.
  constexpr std::array kLog{-0.0044662116F, 0.0252240543F, -0.0667577251F, 0.115618454F, -0.158475657F,
                            0.198541062F,   -0.249865262F, 0.333328419F,   -0.49999997F};
  for (std::int64_t t = 0; t < steps; t += kTogether) {
    Vec e[kTogether], ratio[kTogether];
    KEEL_TOGETHER(e[i] = hn::Mul(hn::Abs(s[t + i]), all(-std::numbers::log2e_v<float>)));
    raise_two(e);
    if (slope != nullptr) {
      KEEL_TOGETHER(
          slope->set(t + i, hn::Div(hn::IfThenElse(hn::Lt(s[t + i], all(0)), e[i], all(1)), hn::Add(e[i], all(1)))));
    }
    series(e, kLog, ratio);
    KEEL_TOGETHER(s.set(t + i, hn::MulAdd(e[i], ratio[i], hn::Max(s[t + i], all(0)))));
  }
}

/// exp(delta a)
HWY_INLINE void decays(const Tile& delta, Vec a, std::int64_t steps, Tile& decay) {
  const Vec rate = hn::Mul(a, all(std::numbers::log2e_v<float>));
  for (std::int64_t t = 0; t < steps; t += kTogether) {
    Vec x[kTogether];
    KEEL_TOGETHER(x[i] = hn::Mul(delta[t + i], rate));
    raise_two(x);
    KEEL_TOGETHER(decay.set(t + i, x[i]));
  }
}

/// The channels of one vector. The last of an image may be partial, and its other lanes then hold zeros.
struct Channels {
  [[nodiscard]] HWY_INLINE Vec read(const float* row) const {
    return HWY_LIKELY(count == kLanes) ? hn::LoadU(Floats(), row + first) : hn::LoadN(Floats(), row + first, count);
  }
  HWY_INLINE void write(float* row, Vec values) const {
    if (HWY_LIKELY(count == kLanes)) {
      hn::StoreU(values, Floats(), row + first);
    } else {
      hn::StoreN(values, Floats(), row + first, count);
    }
  }

  std::int64_t first, count;
};

/// Both passes over one part of an image in one direction.
class PartScan {
 public:
  PartScan(const Sequences& shape, const SelectiveInputs& in)
      : shape_(shape),
        u_(static_cast<const float*>(in.u)),
        x_(static_cast<const float*>(in.x)),
        in_(in),
        rank_(shape.rank),
        state_size_(shape.head_size),
        chunks_((shape.tokens + kSteps - 1) / kSteps),
        parts_(selective_parts(shape)),
        part_width_(round_up((shape.heads + parts_ - 1) / parts_, 16)),
        a_row_(round_up(rank_, kRows)),
        bias_row_(a_row_ + state_size_),
        d_row_(bias_row_ + 1),
        state_row_(d_row_ + 1),
        rows_(state_row_ + state_size_),
        parameters_(part_width_ * rows_),
        columns_((x_width(shape) + kRows) * kSteps) {
    for (std::int64_t direction = 0; direction < shape.directions; ++direction) {
      for (std::int64_t step = 0; step < chunks_ * kSteps + kSteps; ++step) {
        order_.push_back(in_direction(shape, direction).token(std::min(step, shape.tokens - 1)));
      }
    }
  }

  void select(std::int64_t part, std::int64_t direction) {
    part_ = part, image_ = part / parts_, direction_ = direction;
    first_ = part % parts_ * part_width_;
    vectors_ = round_up(std::min(part_width_, shape_.heads - first_), kLanes) / kLanes;
    for_each_parameter(in_, 0, [&](const void* tensor, std::int64_t offset, std::int64_t v, std::int64_t row) {
      put(rows_of(parameters_, v), row, channels(v).read(static_cast<const float*>(tensor) + offset));
    });
  }

  /// Either pointer may be null. `states` is that of this image and direction.
  void forward(float* y, float* states) {
    for (std::int64_t v = 0; v < vectors_; ++v) {
      std::fill_n(rows_of(parameters_, v) + (state_row_ * kLanes), state_size_ * kLanes, 0.0F);
    }
    for (std::int64_t chunk = 0; chunk < chunks_; ++chunk) {
      enter(chunk, 1);
      for (std::int64_t v = 0; v < vectors_; ++v) forward_tile(v, y, states_of(states, chunk));
    }
  }

  void backward(const float* states, const float* grad_y, const SelectiveGradients& grad) {
    const std::int64_t rank_vectors = round_up(rank_, kLanes) / kLanes;
    gradients_.assign(parameters_.size(), 0.0F);
    transposed_.assign(part_width_ * rank_vectors * kLanes, 0.0F);
    for (std::int64_t v = 0; v < vectors_; ++v) {
      for (std::int64_t r = 0; r < rank_; ++r) {
        float* to = &transposed_[(((v * rank_vectors) + (r / kLanes)) * kLanes * kLanes) + (r % kLanes)];
        for (std::int64_t lane = 0; lane < kLanes; ++lane) {
          to[lane * kLanes] = rows_of(parameters_, v)[r * kLanes + lane];
        }
      }
    }
    for (std::int64_t chunk = chunks_ - 1; chunk >= 0; --chunk) {
      enter(chunk, -1);
      grad_x_.assign(rank_vectors + (2 * state_size_), Tile{});
      for (std::int64_t v = 0; v < vectors_; ++v) {
        backward_tile(v, states_of(states, chunk), grad_y, static_cast<float*>(grad.u));
      }
      for (std::int64_t t = 0; t < steps_; ++t) {
        float* to = static_cast<float*>(grad.x) + x_offset(part_, tokens_[t]);
        for (std::int64_t i = 0; i < rank_vectors; ++i) {
          Channels{i * kLanes, std::min(kLanes, rank_ - (i * kLanes))}.write(to, grad_x_[i][t]);
        }
        for (std::int64_t n = 0; n < 2 * state_size_; ++n) {
          to[rank_ + n] = hn::ReduceSum(Floats(), grad_x_[rank_vectors + n][t]);
        }
      }
    }
    for_each_parameter(grad, image_, [&](void* tensor, std::int64_t offset, std::int64_t v, std::int64_t row) {
      channels(v).write(static_cast<float*>(tensor) + offset, get(rows_of(gradients_, v), row));
    });
  }

 private:
  [[nodiscard]] HWY_INLINE Channels channels(std::int64_t v) const {
    const std::int64_t first = first_ + (v * kLanes);
    return {first, std::min(kLanes, shape_.heads - first)};
  }
  [[nodiscard]] HWY_INLINE float* rows_of(Buffer& buffer, std::int64_t v) const { return &buffer[v * rows_ * kLanes]; }
  [[nodiscard]] HWY_INLINE const float* column(std::int64_t i) const { return &columns_[i * kSteps]; }
  [[nodiscard]] std::int64_t x_offset(std::int64_t image, std::int64_t token) const {
    return ((((image * shape_.tokens) + token) * shape_.directions) + direction_) * x_width(shape_);
  }
  template <class Float>
  [[nodiscard]] Float* states_of(Float* states, std::int64_t chunk) const {
    return states == nullptr ? nullptr : states + (chunk * state_size_ * shape_.heads);
  }

  /// Pairs each row of the parameters, or of one image's gradients, with its row in the buffer of each vector.
  void for_each_parameter(const auto& tensors, std::int64_t image, const auto& visit) const {
    const auto each = [&](auto* tensor, std::int64_t first_row, std::int64_t rows) {
      for (std::int64_t row = 0; row < rows; ++row) {
        const std::int64_t offset = ((((image * shape_.directions) + direction_) * rows) + row) * shape_.heads;
        for (std::int64_t v = 0; v < vectors_; ++v) visit(tensor, offset, v, first_row + row);
      }
    };
    each(tensors.dt_weight, 0, rank_);
    each(tensors.a, a_row_, state_size_);
    each(tensors.dt_bias, bias_row_, 1);
    each(tensors.d, d_row_, 1);
  }

  /// Finds the chunk's tokens, and copies their x. `onwards` leads to the chunk that comes next.
  void enter(std::int64_t chunk, std::int64_t onwards) {
    const std::int64_t width = x_width(shape_);
    steps_ = std::min(kSteps, shape_.tokens - (chunk * kSteps));
    tokens_ = &order_[((direction_ * (chunks_ + 1)) + chunk) * kSteps];
    const std::int64_t* next = chunk + onwards < 0 ? tokens_ : tokens_ + (onwards * kSteps);
    for (std::int64_t t = 0; t < kSteps; ++t) {
      offsets_[t] = ((image_ * shape_.tokens) + tokens_[t]) * shape_.heads;
      next_offsets_[t] = ((image_ * shape_.tokens) + next[t]) * shape_.heads;
      const float* from = x_ + x_offset(image_, tokens_[t]);
      for (std::int64_t i = 0; i < width; ++i) columns_[(i * kSteps) + t] = from[i];
      hwy::Prefetch(x_ + x_offset(image_, next[t]));
    }
  }

  /// In a scan by column the hardware cannot predict the rows. Each vector asks for its share of a cache line's.
  HWY_INLINE void prefetch(std::int64_t v, const auto*... tensors) const {
    constexpr std::int64_t kPerLine = 16 / kLanes, kShare = kSteps / kPerLine;
    const std::int64_t* offsets = &next_offsets_[v % kPerLine * kShare];
    const std::int64_t first = first_ + (v * kLanes);
    for (std::int64_t t = 0; t < kShare; ++t) (hwy::Prefetch(tensors + offsets[t] + first), ...);
  }

  HWY_INLINE void find_delta(const float* parameters, Tile& delta, Tile* slope) const {
    for (std::int64_t t = 0; t < steps_; t += kRows) {
      product<1, kSteps, 0>(column(0) + t, parameters, rank_, parameters + (bias_row_ * kLanes), &delta.at[t * kLanes]);
    }
    softplus(delta, steps_, slope);
  }

  HWY_INLINE void forward_tile(std::int64_t v, float* y, float* states) {
    const Channels own = channels(v);
    const std::int64_t steps = steps_;
    float* parameters = rows_of(parameters_, v);
    prefetch(v, u_, y != nullptr ? y : u_);
    Tile delta, input, out, decay;
    find_delta(parameters, delta, nullptr);
    const Vec d = get(parameters, d_row_);
    const float* earlier = direction_ > 0 ? y : nullptr;
    for (std::int64_t t = 0; t < steps; ++t) {
      const Vec u = own.read(u_ + offsets_[t]);
      input.set(t, hn::Mul(delta[t], u));
      out.set(t, hn::MulAdd(d, u, earlier != nullptr ? own.read(earlier + offsets_[t]) : all(0)));
    }
    for (std::int64_t n = 0; n < state_size_; ++n) {
      const float *b = column(rank_ + n), *c = column(rank_ + state_size_ + n);
      Vec h = get(parameters, state_row_ + n);
      if (states != nullptr) own.write(states + (n * shape_.heads), h);
      decays(delta, get(parameters, a_row_ + n), steps, decay);
      for (std::int64_t t = 0; t < steps; ++t) {
        h = hn::MulAdd(decay[t], h, hn::Mul(input[t], all(b[t])));
        out.set(t, hn::MulAdd(h, all(c[t]), out[t]));
      }
      put(parameters, state_row_ + n, h);
    }
    for (std::int64_t t = 0; y != nullptr && t < steps; ++t) own.write(y + offsets_[t], out[t]);
  }

  HWY_INLINE void backward_tile(std::int64_t v, const float* states, const float* grad_y, float* grad_u) {
    const Channels own = channels(v);
    const std::int64_t steps = steps_, rank_vectors = round_up(rank_, kLanes) / kLanes;
    const float* parameters = rows_of(parameters_, v);
    float* gradients = rows_of(gradients_, v);
    prefetch(v, u_, grad_y, grad_u);
    Tile delta, slope, u, input, dy, decay, before, grad_input, grad_s;
    find_delta(parameters, delta, &slope);
    for (std::int64_t t = 0; t < steps; ++t) {
      u.set(t, own.read(u_ + offsets_[t]));
      dy.set(t, own.read(grad_y + offsets_[t]));
      input.set(t, hn::Mul(delta[t], u[t]));
      grad_input.set(t, all(0));
      grad_s.set(t, all(0));
    }
    for (std::int64_t t = steps; t < kSteps; ++t) grad_s.set(t, all(0));

    for (std::int64_t n = 0; n < state_size_; ++n) {
      const float *b = column(rank_ + n), *c = column(rank_ + state_size_ + n);
      Tile &grad_b = grad_x_[rank_vectors + n], &grad_c = grad_x_[rank_vectors + state_size_ + n];
      const Vec a = get(parameters, a_row_ + n);
      decays(delta, a, steps, decay);
      Vec h = own.read(states + (n * shape_.heads));
      for (std::int64_t t = 0; t < steps; ++t) {
        before.set(t, h);
        h = hn::MulAdd(decay[t], h, hn::Mul(input[t], all(b[t])));
        grad_c.set(t, hn::MulAdd(dy[t], h, grad_c[t]));
      }
      Vec carried = get(gradients, state_row_ + n), grad_a = all(0);
      for (std::int64_t t = steps - 1; t >= 0; --t) {
        const Vec added = hn::Mul(dy[t], all(c[t])), g = hn::Add(carried, added);
        carried = hn::MulAdd(carried, decay[t], hn::Mul(added, decay[t]));  // g * decay, with a shorter chain
        const Vec q = hn::Mul(carried, before[t]);
        grad_input.set(t, hn::MulAdd(g, all(b[t]), grad_input[t]));
        grad_s.set(t, hn::MulAdd(q, a, grad_s[t]));
        grad_b.set(t, hn::MulAdd(g, input[t], grad_b[t]));
        grad_a = hn::MulAdd(q, delta[t], grad_a);
      }
      put(gradients, state_row_ + n, carried);
      add_to(gradients, a_row_ + n, grad_a);
    }

    const Vec d = get(parameters, d_row_);
    const bool adds = direction_ > 0;
    Vec grad_bias = all(0), grad_d = all(0);
    for (std::int64_t t = 0; t < steps; ++t) {
      float* to = grad_u + offsets_[t];
      own.write(to, hn::MulAdd(d, dy[t], hn::MulAdd(delta[t], grad_input[t], adds ? own.read(to) : all(0))));
      grad_s.set(t, hn::Mul(slope[t], hn::MulAdd(u[t], grad_input[t], grad_s[t])));
      grad_bias = hn::Add(grad_bias, grad_s[t]);
      grad_d = hn::MulAdd(dy[t], u[t], grad_d);
    }
    add_to(gradients, bias_row_, grad_bias);
    add_to(gradients, d_row_, grad_d);

    for (std::int64_t r = 0; r < rank_; r += kRows) {
      product<kSteps, 1>(column(r), grad_s.at, steps, gradients + (r * kLanes), gradients + (r * kLanes));
    }
    for (std::int64_t i = 0; i < rank_vectors; ++i) {
      const float* weights = &transposed_[((v * rank_vectors) + i) * kLanes * kLanes];
      for (std::int64_t t = 0; t < steps; t += kRows) {
        float* grad_rho = &grad_x_[i].at[t * kLanes];
        product<kLanes, 1>(&grad_s.at[t * kLanes], weights, kLanes, grad_rho, grad_rho);
      }
    }
  }

  Sequences shape_;
  const float *u_, *x_;
  SelectiveInputs in_;
  std::int64_t rank_, state_size_, chunks_, parts_, part_width_;
  /// Each vector of channels has `rows_` vectors in `parameters_`: dt_weight, a, dt_bias, d, and the running state.
  /// `gradients_` has the same form.
  std::int64_t a_row_, bias_row_, d_row_, state_row_, rows_;
  Buffer parameters_, gradients_;
  /// dt_weight, with the rank across the lanes.
  Buffer transposed_;
  /// The chunk's x, as [R + 2 N, 16].
  Buffer columns_;
  /// The chunk's gradient of rho, with the rank across the lanes; then those of B and C, to be summed over the lanes.
  std::vector<Tile> grad_x_;
  /// The token at each step of each direction. The last is repeated, to fill its chunk and one more.
  std::vector<std::int64_t> order_;

  std::int64_t part_ = 0, image_ = 0, direction_ = 0, first_ = 0, vectors_ = 0, steps_ = 0;
  const std::int64_t* tokens_ = nullptr;
  std::array<std::int64_t, kSteps> offsets_{}, next_offsets_{};
};

/// The offset in `states` of a part's image and a direction.
std::int64_t states_offset(const Sequences& shape, std::int64_t part, std::int64_t direction) {
  return ((part / selective_parts(shape) * shape.directions) + direction) * selective_states(shape) / shape.directions;
}

void selective_forward(const Sequences& shape, Range parts, const SelectiveInputs& in, float* y, float* states) {
  PartScan scan(shape, in);
  for (std::int64_t part = parts.begin; part < parts.end; ++part) {
    for (std::int64_t direction = 0; direction < shape.directions; ++direction) {
      scan.select(part, direction);
      scan.forward(y, states == nullptr ? nullptr : states + states_offset(shape, part, direction));
    }
  }
}

void selective_backward(const Sequences& shape, Range parts, const SelectiveInputs& in, const float* states,
                        const float* grad_y, const SelectiveGradients& grad) {
  PartScan scan(shape, in);
  Buffer found(states == nullptr ? selective_states(shape) / shape.directions : 0);
  for (std::int64_t part = parts.begin; part < parts.end; ++part) {
    for (std::int64_t direction = 0; direction < shape.directions; ++direction) {
      scan.select(part, direction);
      if (states == nullptr) scan.forward(nullptr, found.data());
      scan.backward(states == nullptr ? found.data() : states + states_offset(shape, part, direction), grad_y, grad);
    }
  }
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(selective_forward);
HWY_EXPORT(selective_backward);

void selective_scan_forward(const Sequences& shape, Range parts, const SelectiveInputs& in, float* y, float* states) {
  HWY_DYNAMIC_DISPATCH(selective_forward)(shape, parts, in, y, states);
}

void selective_scan_backward(const Sequences& shape, Range parts, const SelectiveInputs& in, const float* states,
                             const float* grad_y, const SelectiveGradients& grad) {
  HWY_DYNAMIC_DISPATCH(selective_backward)(shape, parts, in, states, grad_y, grad);
}

}  // namespace keel::kernels::cpu
#endif

// A few rows of scores are made, normalised and used while they are in the first-level cache.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/attention/attention.h"
#include "kernels/cpu/target_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(kPanel == attention::kMultiple);

/// One head of each operand.
template <class T>
struct HeadOperands {
  HeadOperands(const attention::Operands& all, std::int64_t heads, std::int64_t index)
      : q(of(all.q, heads, index)),
        k(of(all.k, heads, index)),
        v(of(all.v, heads, index)),
        y(of(all.y, heads, index)) {}

  static Matrix<T> of(const attention::Heads& x, std::int64_t heads, std::int64_t index) {
    return {static_cast<T*>(x.data) + (index / heads * x.image_stride) + (index % heads * x.head_stride),
            x.token_stride};
  }

  Matrix<T> q, k, v, y;
};

/// weights = softmax(scale scores), with zeros as padding. The scores are overwritten.
template <class T>
HWY_INLINE void to_weights(float* scores, std::int64_t keys, float scale, T* weights) {
  const Floats d;
  const std::int64_t length = attention::padded(keys);
  std::fill(scores + keys, scores + length, -std::numeric_limits<float>::infinity());
  Vec most = hn::LoadU(d, scores);
  for (std::int64_t j = Pack::kLanes; j < length; j += Pack::kLanes) most = hn::Max(most, hn::LoadU(d, scores + j));
  const Pack highest = hn::ReduceMax(d, most);
  Pack sums = 0.0F;
  for (std::int64_t j = 0; j < length; j += kPanel) {
    const Pack powers = exp((load_pack(scores + j) - highest) * scale);
    store_pack(scores + j, powers);
    sums += powers;
  }
  const Pack to_one = 1 / sum_of(sums);
  for (std::int64_t j = 0; j < length; j += kPanel) store_pack(weights + j, load_pack(scores + j) * to_one);
}

/// `grad` is the gradient of the weights.
template <class T>
HWY_INLINE void to_grad_scores(const float* grad, const T* weights, std::int64_t length, float scale, T* grad_scores) {
  Pack products = 0.0F;
  for (std::int64_t j = 0; j < length; j += kPanel) products += load_pack(grad + j) * load_pack(weights + j);
  const Pack mean = sum_of(products);
  for (std::int64_t j = 0; j < length; j += kPanel) {
    store_pack(grad_scores + j, (load_pack(grad + j) - mean) * load_pack(weights + j) * scale);
  }
}

template <class T>
void forward_as(const attention::Call& call, Range range) {
  const std::int64_t length = attention::padded(call.keys);
  const float scale = inverse_root(static_cast<float>(call.head_size));
  const Scratch<float> scores(kTileRows, length);
  const Scratch<T> unsaved(kTileRows, length);
  const Matrix<T> saved{static_cast<T*>(call.weights), length};
  Panels<T> keys, values;
  for (std::int64_t head = range.begin; head < range.end; ++head) {
    const HeadOperands<T> x(call.values, call.heads, head);
    keys.take_transposed(x.k, call.head_size, call.keys);
    values.take(x.v, call.keys, call.head_size);
    for (std::int64_t first = 0; first < call.queries; first += kTileRows) {
      const std::int64_t rows = std::min(kTileRows, call.queries - first);
      const Matrix<T> weights = saved.data != nullptr ? saved.from_row((head * call.queries) + first) : unsaved.matrix;
      keys.multiply(x.q.from_row(first), rows, scores.matrix);
      for (std::int64_t i = 0; i < rows; ++i) to_weights(scores.matrix.row(i), call.keys, scale, weights.row(i));
      values.multiply(weights, rows, x.y.from_row(first));
    }
  }
}

template <class T>
void backward_as(const attention::Call& call, Range range) {
  const std::int64_t length = attention::padded(call.keys);
  const float scale = inverse_root(static_cast<float>(call.head_size));
  const Scratch<float> grad_weights(kTileRows, length);
  const Scratch<T> grad_scores(call.queries, length);
  Transposer<T> transposed(call.queries, length);
  Panels<T> turned, plain;
  for (std::int64_t head = range.begin; head < range.end; ++head) {
    const HeadOperands<T> x(call.values, call.heads, head), grad(call.grads, call.heads, head);
    const Matrix<T> weights{static_cast<T*>(call.weights) + (head * call.queries * length), length};
    turned.take_transposed(x.v, call.head_size, call.keys);
    plain.take(x.k, call.keys, call.head_size);
    for (std::int64_t first = 0; first < call.queries; first += kTileRows) {
      const std::int64_t rows = std::min(kTileRows, call.queries - first);
      turned.multiply(grad.y.from_row(first), rows, grad_weights.matrix);
      for (std::int64_t i = 0; i < rows; ++i) {
        to_grad_scores(grad_weights.matrix.row(i), weights.row(first + i), length, scale,
                       grad_scores.matrix.row(first + i));
      }
      plain.multiply(grad_scores.matrix.from_row(first), rows, grad.q.from_row(first));
    }
    plain.take(grad.y, call.queries, call.head_size);
    plain.multiply(transposed(weights), call.keys, grad.v);
    plain.take(x.q, call.queries, call.head_size);
    plain.multiply(transposed(grad_scores.matrix), call.keys, grad.k);
  }
}

void forward(const attention::Call& call, Range range) {
  call.element == Element::kFloat32 ? forward_as<float>(call, range) : forward_as<hwy::bfloat16_t>(call, range);
}

void backward(const attention::Call& call, Range range) {
  call.element == Element::kFloat32 ? backward_as<float>(call, range) : backward_as<hwy::bfloat16_t>(call, range);
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void attention_forward(const attention::Call& call, Range heads) { HWY_DYNAMIC_DISPATCH(forward)(call, heads); }
void attention_backward(const attention::Call& call, Range heads) { HWY_DYNAMIC_DISPATCH(backward)(call, heads); }

}  // namespace keel::kernels::cpu
#endif

#include "ops/linear/short_attention.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "kernels/attention/attention.h"
#include "ops/gradient.h"
#include "ops/scans/scan.h"

namespace keel::ops {
namespace {

Tensors as_qkv(const Tensors& inputs) { return inputs.size() == 1 ? split_qkv(inputs.front()) : inputs; }

/// The kernel reads bf16 values in pairs, so each row must also start at a pair.
at::Tensor with_dense_channels(const at::Tensor& x) {
  const auto is_in_words = [&](std::int64_t values) { return values * x.element_size() % 4 == 0; };
  const bool fits = x.stride(-1) == 1 && is_in_words(x.storage_offset()) &&
                    std::ranges::all_of(x.strides().slice(0, x.dim() - 1), is_in_words);
  return fits ? x : x.clone(at::MemoryFormat::Contiguous);
}

/// A tensor of that shape, whose tokens lie as the layers around attention have them.
at::Tensor empty_by_token(const at::Tensor& like) {
  if (like.dim() != 4) return like.new_empty(like.sizes());
  return like.new_empty({like.size(0), like.size(2), like.size(1), like.size(3)}).transpose(1, 2);
}

kernels::attention::Operands attention_operands(const Tensors& qkv, const at::Tensor& y) {
  const auto heads = [](const at::Tensor& x) {
    return kernels::attention::Heads{x.data_ptr(), x.stride(0), x.stride(1), x.stride(2)};
  };
  return {heads(qkv[0]), heads(qkv[1]), heads(qkv[2]), heads(y)};
}

/// Backward, if there are `grads`. Then `y` is the gradient of the result.
void launch_attention(const Tensors& qkv, const at::Tensor& y, const at::Tensor& weights, const Tensors& grads = {}) {
  RECORD_FUNCTION(grads.empty() ? "keel::attention" : "keel::attention_backward",
                  std::vector<c10::IValue>(qkv.begin(), qkv.end()));
  const kernels::attention::Call call{.heads = y.size(1),
                                      .queries = y.size(2),
                                      .keys = qkv[1].size(2),
                                      .head_size = y.size(3),
                                      .values = attention_operands(qkv, y),
                                      .grads = attention_operands(grads.empty() ? qkv : grads, y),
                                      .weights = weights.defined() ? weights.data_ptr() : nullptr,
                                      .element = element_of(y.scalar_type())};
  const auto pass = grads.empty() ? kernels::cpu::attention_forward : kernels::cpu::attention_backward;
  at::parallel_for(0, y.size(0) * y.size(1), 1,
                   [&](std::int64_t begin, std::int64_t end) { pass(call, {begin, end}); });
}

/// `saved` are the inputs and then the weights.
Tensors short_attention_backward(const Tensors& saved, const Tensors& grad_y) {
  const Tensors inputs(saved.begin(), saved.end() - 1);
  Tensors grads = map_tensors(inputs, empty_by_token);
  launch_attention(as_qkv(inputs), with_dense_channels(grad_y.front()), saved.back(), as_qkv(grads));
  return grads;
}

Tensors composed_attention(const Tensors& inputs) {
  const Tensors qkv = as_qkv(inputs);
  return {qkv[0].matmul(qkv[1].mT()).div(std::sqrt(qkv[0].size(-1))).softmax(-1).matmul(qkv[2])};
}

}  // namespace

at::Tensor short_attention(const Tensors& inputs) {
  const Tensors dense = map_tensors(inputs, with_dense_channels);
  const bool needs_backward = c10::GradMode::is_enabled() && std::ranges::any_of(dense, &at::Tensor::requires_grad);
  const Tensors y = with_gradient(dense, [&]() -> Pass {
    const Tensors qkv = as_qkv(dense);
    const at::Tensor &q = qkv[0], &k = qkv[1];
    TORCH_CHECK(q.dim() == 4 && k.dim() == 4 && k.sizes() == qkv[2].sizes() && q.size(0) == k.size(0) &&
                    q.size(1) == k.size(1) && q.size(2) > 0 && k.size(2) > 0 && q.size(3) == k.size(3) &&
                    q.dtype() == k.dtype() && q.dtype() == qkv[2].dtype(),
                "the operands of attention do not fit");
    const at::Tensor result = empty_by_token(q).detach();
    const at::Tensor weights =
        needs_backward ? q.new_empty({q.size(0), q.size(1), q.size(2), kernels::attention::padded(k.size(2))})
                       : at::Tensor();
    launch_attention(qkv, result, weights);
    return {.outputs = {result},
            .saved = concatenate(dense, weights),
            .backward = short_attention_backward,
            .composed = composed_attention};
  });
  return y.front();
}

}  // namespace keel::ops

// A selective scan, described as a program outside the tree would. Its operands have other shapes than WKV's.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include "keel/operator.h"

namespace keel::test {

/// s_t = exp(a) s_{t-1} + x_t b_t^T, and y_t is the sum of each row of s_t.
inline Tensors selective_scan(const Tensors& inputs, const OperatorCall& call) {
  const at::Tensor &x = inputs[0], &a = inputs[1], &b = inputs[2];
  at::Tensor state = a.new_zeros({});
  Tensors y;
  for (std::int64_t t = 0; t < call.shape.tokens; ++t) {
    state = (a.exp() * state) + (x.select(1, t).unsqueeze(2) * b.select(1, t).unsqueeze(1));
    y.push_back(state.sum(2));
  }
  return {at::stack(y, 1).type_as(x)};
}

inline Operator selective_operator(const std::string& name) {
  const auto example = [](const OperatorShape& shape, const at::Generator& generator) {
    return Tensors{at::empty({shape.batch, shape.tokens, shape.heads}).normal_(0, 1, generator),
                   at::empty({shape.heads, shape.head_size}).uniform_(-2, -0.1, generator),
                   at::empty({shape.batch, shape.tokens, shape.head_size}).normal_(0, 1, generator)};
  };
  return {.name = name,
          .inputs = {{"x", "BTH"}, {"a", "HN"}, {"b", "BTN"}},
          .reference = {.forward = selective_scan},
          .example = example};
}

/// Its output is right, but it gives `a` twice its gradient.
inline Kernel kernel_with_a_wrong_gradient() {
  return {.name = "wrong", .forward = [](const Tensors& in, const OperatorCall& call) {
            return selective_scan({in[0], (2 * in[1]) - in[1].detach(), in[2]}, call);
          }};
}

}  // namespace keel::test

// An operator of one's own: an exponential moving average over the tokens, with a decay for each channel.
//   y_t = decay * y_{t-1} + (1 - decay) * x_t,   from y_{-1} = 0
#include <ATen/ATen.h>
#include <keel/operator.h>

namespace {

using keel::OperatorCall;
using keel::Tensors;

/// The definition, in LibTorch's operators. Keel checks the kernel against it, and runs it wherever no kernel does.
Tensors reference(const Tensors& inputs, const OperatorCall& /*call*/) {
  const at::Tensor &x = inputs[0], &decay = inputs[1];
  at::Tensor state = at::zeros_like(x.select(1, 0));
  Tensors states;
  for (const at::Tensor& token : x.unbind(1)) {
    state = (decay * state) + ((1 - decay) * token);
    states.push_back(state);
  }
  return {at::stack(states, 1)};
}

/// s_t = decay * s_{t-1} + x_t, for x in fp32 of shape [B, T, C].
at::Tensor decaying_sum(const at::Tensor& x, const at::Tensor& decay) {
  at::Tensor sums = x.clone();
  auto s = sums.accessor<float, 3>();
  const auto d = decay.accessor<float, 1>();
  for (std::int64_t b = 0; b < s.size(0); ++b) {
    for (std::int64_t t = 1; t < s.size(1); ++t) {
      for (std::int64_t c = 0; c < s.size(2); ++c) s[b][t][c] += d[c] * s[b][t - 1][c];
    }
  }
  return sums;
}

/// Returns y, and saves y_{t-1} - x_t, which is how y_t changes with the decay.
Tensors forward(const Tensors& inputs, const OperatorCall& call) {
  const at::Tensor &x = inputs[0], &decay = inputs[1];
  const at::Tensor y = decaying_sum((1 - decay) * x, decay);
  if (!call.needs_backward) return {y};
  return {y, at::constant_pad_nd(y, {0, 0, 1, -1}) - x};
}

Tensors backward(const Tensors& saved, const at::Tensor& grad_y, const OperatorCall& /*call*/) {
  const at::Tensor &decay = saved[1], &slope = saved[2];
  const at::Tensor grad_state = decaying_sum(grad_y.flip(1), decay).flip(1);
  return {grad_state * (1 - decay), (grad_state * slope).flatten(0, 1).sum(0)};
}

Tensors example(const keel::OperatorShape& shape, const at::Generator& generator) {
  const std::int64_t width = shape.heads * shape.head_size;
  return {at::randn({shape.batch, shape.tokens, width}, generator), at::rand({width}, generator)};
}

const bool kRegistered = keel::register_operator({
    .name = "moving_average",
    .inputs = {{"x", "BTC"}, {"decay", "C"}},
    .reference = {.forward = reference},
    .example = example,
    .cpu_kernel = keel::Kernel{.name = "loop",
                               .forward = forward,
                               .backward = backward,
                               .supports = [](c10::Device, c10::ScalarType type) { return type == at::kFloat; }},
});

}  // namespace

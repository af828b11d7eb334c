#include "ops/fused/layer_ops.h"

#include <ATen/record_function.h>

#include "ops/fused/fused.h"

namespace keel::ops {
namespace {

Normed as_normed(const Tensors& outputs) { return {.x = outputs[0], .normed = outputs[1]}; }

FusedOperands shifting(const at::Tensor& tokens, Tensors mixes, const Shift& shift) {
  return {.tokens = {tokens},
          .parameters = std::move(mixes),
          .head_size = shift.head_size,
          .grid = shift.grid,
          .order = shift.order};
}

}  // namespace

Normed norm(const at::Tensor& x, const Norm& norm) {
  return as_normed(run_fused(Fused::kNorm, {.tokens = {x}, .parameters = {norm.weight, norm.bias}, .eps = norm.eps}));
}

Normed add_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& scales, const Norm& norm) {
  return as_normed(run_fused(Fused::kAddNorm, {{x, branch}, {norm.weight, norm.bias}, scales, norm.eps}));
}

Normed mix_norm(const at::Tensor& x, const at::Tensor& stem, const at::Tensor& lambdas, const Norm& norm) {
  return as_normed(run_fused(Fused::kMixNorm, {{x, stem}, {norm.weight, norm.bias, lambdas}, {}, norm.eps}));
}

at::Tensor residual(const at::Tensor& x, const Gated& branch, const at::Tensor& scales, const Norm& norm,
                    const at::Tensor& gamma) {
  return run_fused(Fused::kResidual,
                   {{x, branch.value, branch.gate}, {norm.weight, norm.bias, gamma}, scales, norm.eps})
      .front();
}

Shifted shift_blend(const at::Tensor& tokens, const at::Tensor& mix, const Shift& shift) {
  const Tensors outputs = run_fused(Fused::kShiftBlend, shifting(tokens, {mix}, shift));
  return {.tokens = outputs[0], .delta = outputs[1], .blend = outputs[2]};
}

Tensors blends(const Shifted& shifted, const Tensors& mixes, const at::Tensor& offsets) {
  return run_fused(Fused::kBlends, {.tokens = {shifted.tokens, shifted.delta, offsets}, .parameters = mixes});
}

Tensors shift_mixes(const at::Tensor& tokens, const Tensors& mixes, const Shift& shift) {
  return run_fused(Fused::kShiftMixes, shifting(tokens, mixes, shift));
}

Wkv7Operands wkv7_operands(const Wkv7Projections& projections, const Wkv7Biases& biases, std::int64_t head_size) {
  const auto& [r, k, v, first_v, decay, gates] = projections;
  const Tensors y = run_fused(Fused::kWkv7Operands,
                              {.tokens = {r, k, v, first_v, decay, gates},
                               .parameters = {biases.decay, biases.alpha, biases.mu, biases.nu, biases.pull, biases.u},
                               .head_size = head_size});
  return {y[0], y[1], y[2], y[3], y[4], y[5], y[6]};
}

at::Tensor wkv7_output(const at::Tensor& y, const at::Tensor& bonus, const at::Tensor& gate, const Norm& head_norm,
                       std::int64_t head_size) {
  const Tensors parameters{head_norm.weight, head_norm.bias};
  return run_fused(Fused::kWkv7Output, {{y, bonus, gate}, parameters, {}, head_norm.eps, head_size}).front();
}

at::Tensor wkv6_output(const at::Tensor& y, const at::Tensor& gate, const Norm& norm, const Norm& head_norm,
                       std::int64_t head_size) {
  const Tensors parameters{head_norm.weight, head_norm.bias, norm.weight, norm.bias};
  return run_fused(Fused::kWkv6Output, {{y, gate}, parameters, {}, head_norm.eps, head_size}).front();
}

at::Tensor wkv4_output(const at::Tensor& y, const at::Tensor& gate, const Norm& norm) {
  return run_fused(Fused::kWkv4Output, {{y, gate}, {norm.weight, norm.bias}, {}, norm.eps}).front();
}

at::Tensor gated_norm(const at::Tensor& y, const at::Tensor& gate, const Norm& norm) {
  return run_fused(Fused::kGatedNorm, {{y, gate}, {norm.weight, norm.bias}, {}, norm.eps}).front();
}

at::Tensor depthwise_conv(const at::Tensor& tokens, Grid grid, const at::Tensor& weight, const at::Tensor& bias) {
  RECORD_USER_SCOPE_WITH_INPUTS("depthwise convolution", std::vector<c10::IValue>({tokens, weight}));  // for its FLOPs
  const Tensors taps = weight.flatten(1).t().contiguous().unbind();
  if (weight.size(-1) != 3) return composed_depthwise_conv(tokens, grid, taps, bias).type_as(tokens);
  return run_fused(Fused::kDepthwiseConv, {.tokens = {tokens}, .parameters = concatenate(taps, bias), .grid = grid})
      .front();
}

at::Tensor squared_relu(const at::Tensor& tokens, const Norm& norm) {
  return run_fused(Fused::kSquaredRelu, {{tokens}, {norm.weight, norm.bias}, {}, norm.eps}).front();
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& value) {
  return run_fused(Fused::kSwiglu, {.tokens = {gate, value}}).front();
}

at::Tensor tanh(const at::Tensor& tokens) { return run_fused(Fused::kTanh, {.tokens = {tokens}}).front(); }
at::Tensor sigmoid(const at::Tensor& tokens) { return run_fused(Fused::kSigmoid, {.tokens = {tokens}}).front(); }
at::Tensor silu(const at::Tensor& tokens) { return run_fused(Fused::kSilu, {.tokens = {tokens}}).front(); }
at::Tensor gelu(const at::Tensor& tokens) { return run_fused(Fused::kGelu, {.tokens = {tokens}}).front(); }

}  // namespace keel::ops

// The reference implementation of each fused operator, composed of LibTorch's own.
#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/silu.h>

#include "ops/fused/fused.h"
#include "ops/fused/quad_shift.h"

namespace keel::ops {
namespace {

using at::Tensor;

/// `x` are the tokens and `p` the parameters, in the order of kernels/fused/operands.h and in one type.
class Composed {
 public:
  Composed(const FusedOperands& operands, c10::ScalarType type, const Signature& signature)
      : given_(operands), x_(unstacked(operands.tokens)), p_(operands.parameters) {
    for (Tensor& token : x_) token = token.defined() ? token.to(type) : token;
    for (Tensor& parameter : p_) parameter = parameter.defined() ? parameter.to(type).flatten() : parameter;
    x_.resize(signature.inputs);
  }

  Tensors operator()(Fused op) const {
    const Tensor& x = x_[0];
    switch (op) {
      case Fused::kNorm:
        return with_normed(x);
      case Fused::kAddNorm:
        return with_normed(x + dropped(x_[1]));
      case Fused::kMixNorm:
        return with_normed((p_[2][0] * x) + (p_[2][1] * x_[1]));
      case Fused::kResidual:
        return {residual(x, x_[1], x_[2], p_[2])};
      case Fused::kShiftBlend:
        return shift_blend(x, p_[0]);
      case Fused::kBlends:
        return blends(x, x_[1]);
      case Fused::kShiftMixes:
        return shift_mixes(x, p_[0], p_[1]);
      case Fused::kWkv7Operands:
        return wkv7_operands();
      case Fused::kWkv7Output:
        return {(head_norm(x) + x_[1]) * x_[2]};
      case Fused::kWkv6Output:
        return {head_norm(layer_norm(x, p_[2], p_[3])) * at::silu(x_[1])};
      case Fused::kSquaredRelu:
        return {layer_norm(x.relu().square(), p_[0], p_[1])};
      case Fused::kTanh:
        return {x.tanh()};
      case Fused::kSigmoid:
        return {x.sigmoid()};
      case Fused::kGelu:
        return {at::gelu(x)};
    }
    return {};
  }

 private:
  [[nodiscard]] Tensor heads(const Tensor& x) const { return x.unflatten(-1, {-1, given_.head_size}); }
  [[nodiscard]] Tensor shift(const Tensor& x) const {
    return quad_shift(x, given_.grid, given_.head_size, given_.order);
  }

  [[nodiscard]] Tensor dropped(const Tensor& branch) const {
    return given_.scales.defined() ? branch * given_.scales.view({-1, 1, 1}) : branch;
  }

  [[nodiscard]] Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    return weight.defined() ? at::layer_norm(x, weight.sizes(), weight, bias, given_.eps) : x;
  }

  [[nodiscard]] Tensor head_norm(const Tensor& x) const {
    return (at::layer_norm(heads(x), {given_.head_size}, {}, {}, given_.eps).flatten(2) * p_[0]) + p_[1];
  }

  [[nodiscard]] Tensors with_normed(const Tensor& sum) const { return {sum, layer_norm(sum, p_[0], p_[1])}; }

  [[nodiscard]] Tensor residual(const Tensor& x, const Tensor& branch, const Tensor& gate, const Tensor& gamma) const {
    const Tensor y = layer_norm(gate.defined() ? gate.sigmoid() * branch : branch, p_[0], p_[1]);
    return x + dropped(gamma.defined() ? gamma * y : y);
  }

  [[nodiscard]] Tensors shift_blend(const Tensor& x, const Tensor& mix) const {
    const Tensor delta = shift(x) - x;
    return {x, delta, x + (delta * mix)};
  }

  [[nodiscard]] Tensors blends(const Tensor& x, const Tensor& delta) const {
    Tensors blended;
    for (std::size_t i = 0; i < p_.size(); ++i) blended.push_back(x + (delta * (p_[i] + x_[2 + i])));
    return blended;
  }

  [[nodiscard]] Tensors shift_mixes(const Tensor& x, const Tensor& key_mix, const Tensor& gate_mix) const {
    const Tensor shifted = shift(x);
    return {(x * key_mix) + (shifted * (1 - key_mix)), (x * gate_mix) + (shifted * (1 - gate_mix))};
  }

  [[nodiscard]] Tensors wkv7_operands() const {
    const Tensor &r = x_[0], &raw_k = x_[1], &raw_v = x_[2], &first_v = x_[3], &u = p_[5];
    const Tensor w = at::log_sigmoid(p_[0] + x_[4]) - 0.5;
    const Tensor alpha = (p_[1] + x_[5]).sigmoid(), mu = (p_[2] + x_[6]).sigmoid(), nu = (p_[3] + x_[8]).sigmoid();
    const Tensor k = raw_k * (mu + (alpha * (1 - mu))) * (w * nu).exp();
    const Tensor v = first_v.defined() ? raw_v + ((first_v - raw_v) * (p_[4] + x_[9]).sigmoid()) : raw_v;
    const Tensor removal = heads(raw_k + x_[7]);
    const Tensor kappa = (removal * removal.square().sum(-1, /*keepdim=*/true).clamp_min(1e-24).rsqrt()).flatten(2);
    const Tensor bonus = heads(r * k * u).sum(-1, /*keepdim=*/true) * heads(v);
    return {r, w, k, v, -kappa, kappa * alpha, bonus.flatten(2)};
  }

  const FusedOperands& given_;
  Tensors x_, p_;
};

}  // namespace

Tensors run_composed(Fused op, const FusedOperands& operands) {
  const Signature& signature = signature_of(op);
  const c10::ScalarType narrow = narrow_type(operands);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Composed composed(operands, narrow == at::kDouble ? narrow : at::kFloat, signature);
  return signature.typed(composed(op), narrow, signature.inputs);
}

}  // namespace keel::ops

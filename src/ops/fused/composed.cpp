// The reference implementation of each fused operator, composed of LibTorch's own.
#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>

#include "ops/fused/fused.h"
#include "ops/fused/layer_ops.h"

namespace keel::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;

/// x: [B, rows, columns, groups, 4, group / 4]. Quarters 0 and 1 move along `first_axis`, 2 and 3 along the other.
/// The even quarters come from the lower index, or with `reversed` from the higher.
Tensor shift_quarters(const Tensor& x, std::int64_t first_axis, bool reversed) {
  Tensor out = at::zeros_like(x, at::MemoryFormat::Contiguous);
  for (std::int64_t quarter = 0; quarter < 4; ++quarter) {
    const std::int64_t axis = quarter < 2 ? first_axis : 3 - first_axis;
    const std::int64_t to = (quarter % 2 == 0) != reversed ? 1 : 0;
    const std::int64_t length = x.size(axis) - 1;
    out.select(4, quarter).narrow(axis, to, length).copy_(x.select(4, quarter).narrow(axis, 1 - to, length));
  }
  return out;
}

/// The transpose of a shift is the opposite shift, so nothing is saved.
struct QuadShift : torch::autograd::Function<QuadShift> {
  static Tensor forward(AutogradContext* context, const Tensor& x, std::int64_t first_axis, bool reversed) {
    context->saved_data["first_axis"] = first_axis;
    context->saved_data["reversed"] = reversed;
    return shift_quarters(x, first_axis, reversed);
  }

  static Tensors backward(AutogradContext* context, const Tensors& grad) {
    auto& data = context->saved_data;
    return {shift_quarters(grad[0], data["first_axis"].toInt(), !data["reversed"].toBool()), {}, {}};
  }
};

Tensor composed_shift(const Tensor& x, const FusedOperands& given) {
  if (given.grid != Grid()) return quad_shift(x, given.grid, given.head_size, given.order);
  const std::int64_t step = is_reversed(given.order) ? -1 : 1;
  return at::constant_pad_nd(x, {0, 0, step, -step});
}

Tensors composed_wkv7_operands(const Tensors& x, const Tensors& p, std::int64_t head_size) {
  const auto heads = [&](const Tensor& t) { return t.unflatten(-1, {-1, head_size}); };
  const Tensor &r = x[0], &raw_k = x[1], &raw_v = x[2], &first_v = x[3], &u = p[5];
  const Tensor w = at::log_sigmoid(p[0] + x[4]) - 0.5;
  const Tensor alpha = (p[1] + x[5]).sigmoid(), mu = (p[2] + x[6]).sigmoid(), nu = (p[3] + x[8]).sigmoid();
  const Tensor k = raw_k * (mu + (alpha * (1 - mu))) * (w * nu).exp();
  const Tensor v = first_v.defined() ? raw_v + ((first_v - raw_v) * (p[4] + x[9]).sigmoid()) : raw_v;
  const Tensor removal = heads(raw_k + x[7]);
  const Tensor kappa = (removal * removal.square().sum(-1, /*keepdim=*/true).clamp_min(1e-24).rsqrt()).flatten(2);
  const Tensor bonus = heads(r * k * u).sum(-1, /*keepdim=*/true) * heads(v);
  return {r, w, k, v, -kappa, kappa * alpha, bonus.flatten(2)};
}

/// `x` are the tokens and `p` the parameters, in the order of kernels/fused/operands.h and in one type.
Tensors compose(Fused op, const Tensors& x, const Tensors& p, const FusedOperands& given) {
  const auto dropped = [&](const Tensor& y) { return given.scales.defined() ? y * given.scales.view({-1, 1, 1}) : y; };
  const auto layer_norm = [&](const Tensor& y, const Tensor& weight, const Tensor& bias) {
    return weight.defined() ? at::layer_norm(y, weight.sizes(), weight, bias, given.eps) : y;
  };
  const auto with_normed = [&](const Tensor& sum) { return Tensors{sum, layer_norm(sum, p[0], p[1])}; };
  const auto head_norm = [&](const Tensor& y) {
    const Tensor heads = y.unflatten(-1, {-1, given.head_size});
    return (at::layer_norm(heads, {given.head_size}, {}, {}, given.eps).flatten(2) * p[0]) + p[1];
  };
  switch (op) {
    case Fused::kNorm:
      return with_normed(x[0]);
    case Fused::kAddNorm:
      return with_normed(x[0] + dropped(x[1]));
    case Fused::kMixNorm:
      return with_normed((p[2][0] * x[0]) + (p[2][1] * x[1]));
    case Fused::kResidual: {
      const Tensor &branch = x[1], &gate = x[2], &gamma = p[2];
      const Tensor y = layer_norm(gate.defined() ? gate.sigmoid() * branch : branch, p[0], p[1]);
      return {x[0] + dropped(gamma.defined() ? gamma * y : y)};
    }
    case Fused::kShiftBlend: {
      const Tensor delta = composed_shift(x[0], given) - x[0];
      return {x[0], delta, x[0] + (delta * p[0])};
    }
    case Fused::kBlends: {
      Tensors blended;
      for (std::size_t i = 0; i < p.size(); ++i) blended.push_back(x[0] + (x[1] * (p[i] + x[2 + i])));
      return blended;
    }
    case Fused::kShiftMixes: {
      const Tensor shifted = composed_shift(x[0], given);
      return map_tensors(p, [&](const Tensor& mix) { return (x[0] * mix) + (shifted * (1 - mix)); });
    }
    case Fused::kWkv7Operands:
      return composed_wkv7_operands(x, p, given.head_size);
    case Fused::kWkv7Output:
      return {(head_norm(x[0]) + x[1]) * x[2]};
    case Fused::kWkv6Output:
      return {head_norm(layer_norm(x[0], p[2], p[3])) * at::silu(x[1])};
    case Fused::kWkv4Output:
      return {layer_norm(x[0], p[0], p[1]) * x[1].sigmoid()};
    case Fused::kGatedNorm: {
      const Tensor normed = layer_norm(x[0], p[0], p[1]);
      return {x[1].defined() ? normed * at::silu(x[1]) : normed};
    }
    case Fused::kDepthwiseConv:
      return {composed_depthwise_conv(x[0], given.grid, at::TensorList(p).slice(0, p.size() - 1), p.back())};
    case Fused::kSquaredRelu:
      return {layer_norm(x[0].relu().square(), p[0], p[1])};
    case Fused::kSwiglu:
      return {at::silu(x[0]) * x[1]};
    case Fused::kTanh:
      return {x[0].tanh()};
    case Fused::kSigmoid:
      return {x[0].sigmoid()};
    case Fused::kSilu:
      return {at::silu(x[0])};
    case Fused::kGelu:
      return {at::gelu(x[0])};
  }
  return {};
}

}  // namespace

Tensor quad_shift(const Tensor& x, Grid grid, std::int64_t group, ScanOrder order) {
  const Tensor quarters = x.reshape({x.size(0), grid.rows, grid.columns, x.size(2) / group, 4, group / 4});
  return QuadShift::apply(quarters, is_by_column(order) ? 1 : 2, is_reversed(order)).view(x.sizes());
}

Tensor composed_depthwise_conv(const Tensor& x, Grid grid, at::TensorList taps, const Tensor& bias) {
  const std::int64_t side = std::llround(std::sqrt(taps.size())), pad = side / 2;
  const Tensor padded = at::constant_pad_nd(x.unflatten(1, {grid.rows, grid.columns}), {0, 0, pad, pad, pad, pad});
  Tensor y = bias;
  for (std::int64_t tap = 0; tap < side * side; ++tap) {
    const Tensor term = padded.narrow(1, tap / side, grid.rows).narrow(2, tap % side, grid.columns) * taps[tap];
    y = y.defined() ? y + term : term;
  }
  return y.flatten(1, 2);
}

Tensors run_composed(Fused op, const FusedOperands& operands) {
  const Signature& signature = signature_of(op);
  const c10::ScalarType narrow = narrow_type(operands);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const c10::ScalarType wide = narrow == at::kDouble ? narrow : at::kFloat;
  Tensors tokens = map_tensors(unstacked(operands.tokens), [&](const Tensor& x) { return x.to(wide); });
  const Tensors parameters = map_tensors(operands.parameters, [&](const Tensor& p) { return p.to(wide).flatten(); });
  tokens.resize(signature.inputs);
  return signature.typed(compose(op, tokens, parameters, operands), narrow, signature.inputs);
}

}  // namespace keel::ops

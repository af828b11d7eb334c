// All that a layer does between its matrix products, as fused operators. Tokens are [B, T, C], and parameters have C
// values. x is the residual stream, in fp32. `scales` [B] are drop path's factors s, or undefined.
#pragma once

#include <cstdint>

#include "keel/grid.h"
#include "ops/tensors.h"

namespace keel::ops {

/// The weights of a layer norm or a head norm. Where a norm is optional, they are undefined for none.
struct Norm {
  at::Tensor weight, bias;
  double eps = 0;
};

/// The residual stream, and its norm.
struct Normed {
  at::Tensor x, normed;
};

Normed norm(const at::Tensor& x, const Norm& norm);

/// The stream becomes x + s branch.
Normed add_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& scales, const Norm& norm);

/// The stream becomes lambdas[0] x + lambdas[1] stem.
Normed mix_norm(const at::Tensor& x, const at::Tensor& stem, const at::Tensor& lambdas, const Norm& norm);

/// value * sigmoid(gate), or without a gate the value. The operator that reads it does the multiplying.
struct Gated {
  at::Tensor value, gate;
};

/// x + s gamma norm(branch), where gamma and the norm are optional.
at::Tensor residual(const at::Tensor& x, const Gated& branch, const at::Tensor& scales, const Norm& norm = {},
                    const at::Tensor& gamma = {});

/// The Q-shift of Vision-RWKV, composed of LibTorch's operators. The four quarters of each `group` of channels come
/// from the token's four neighbours, and are zero outside the grid: before it, after it, in the line before and in the
/// line after, as `order` sees them. For kRows that is left, right, above and below.
at::Tensor quad_shift(const at::Tensor& x, Grid grid, std::int64_t group, ScanOrder order = ScanOrder::kRows);

/// The arguments of `quad_shift`, for the operators that include it. With an empty grid the tokens are a plain
/// sequence, and a token's shift is the whole token that the scan has visited before, or zero.
struct Shift {
  Grid grid;
  std::int64_t head_size = 0;
  ScanOrder order = ScanOrder::kRows;
};

/// The tokens, delta = shift(tokens) - tokens, and tokens + delta mix.
struct Shifted {
  at::Tensor tokens, delta, blend;
};
Shifted shift_blend(const at::Tensor& tokens, const at::Tensor& mix, const Shift& shift);

/// tokens + delta (mixes[i] + offsets[i]), for `offsets` [K, B, T, C] with K = 4 or 5.
Tensors blends(const Shifted& shifted, const Tensors& mixes, const at::Tensor& offsets);

/// tokens mix + shift(tokens) (1 - mix), for each of two or three mixes.
Tensors shift_mixes(const at::Tensor& tokens, const Tensors& mixes, const Shift& shift);

/// What VRWKV7's products have made of a token.
struct Wkv7Projections {
  at::Tensor r, k, v;
  /// The first layer's v, in the later ones.
  at::Tensor first_v;
  at::Tensor decay;
  /// [4, B, T, C]: alpha, mu, removal and nu. With `first_v` there is a fifth, pull.
  at::Tensor gates;
};

/// A bias for each of the projections of that name, and the bonus's weights.
struct Wkv7Biases {
  at::Tensor decay, alpha, mu, nu, pull, u;
};

struct Wkv7Operands {
  at::Tensor r, w, k, v, a, b, bonus;
};

/// With each of alpha, mu, nu and pull standing for sigmoid(its bias + its projection):
///   w = log(sigmoid(bias + decay)) - 0.5         k <- k (mu + alpha (1 - mu)) exp(w nu)
///   kappa = k + removal, of length 1 per head    v <- v + (first_v - v) pull
///   a = -kappa,   b = kappa alpha                bonus = (sum over the head of r k u) v, from the new k and v
Wkv7Operands wkv7_operands(const Wkv7Projections& projections, const Wkv7Biases& biases, std::int64_t head_size);

/// (head_norm(y) + bonus) gate
at::Tensor wkv7_output(const at::Tensor& y, const at::Tensor& bonus, const at::Tensor& gate, const Norm& head_norm,
                       std::int64_t head_size);

/// head_norm(norm(y)) silu(gate). The inner norm is optional, and has the other's eps.
at::Tensor wkv6_output(const at::Tensor& y, const at::Tensor& gate, const Norm& norm, const Norm& head_norm,
                       std::int64_t head_size);

/// norm(y) sigmoid(gate), where the norm is optional.
at::Tensor wkv4_output(const at::Tensor& y, const at::Tensor& gate, const Norm& norm);

/// norm(y) silu(gate), where the gate is optional. `y` is read in fp32.
at::Tensor gated_norm(const at::Tensor& y, const at::Tensor& gate, const Norm& norm);

/// A convolution of each channel on its own, with zeros around the grid. `weight` is [C, 1, K, K] for an odd K, and
/// `bias` is optional. Only K = 3 has a kernel.
at::Tensor depthwise_conv(const at::Tensor& tokens, Grid grid, const at::Tensor& weight, const at::Tensor& bias);

/// norm(relu(tokens)^2), where the norm is optional.
at::Tensor squared_relu(const at::Tensor& tokens, const Norm& norm);

/// silu(gate) value
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& value);

at::Tensor tanh(const at::Tensor& tokens);
at::Tensor sigmoid(const at::Tensor& tokens);
at::Tensor silu(const at::Tensor& tokens);
at::Tensor gelu(const at::Tensor& tokens);

}  // namespace keel::ops

// The fused operators as one family, for the code that treats them all alike. Models call them through
// ops/fused/layer_ops.h.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "keel/grid.h"
#include "ops/tensors.h"

namespace keel::ops {

/// kernels/fused/operands.h lists the operands of each.
enum class Fused : std::uint8_t {
  kNorm,
  kAddNorm,
  kMixNorm,
  kResidual,
  kShiftBlend,
  kBlends,
  kShiftMixes,
  kWkv7Operands,
  kWkv7Output,
  kWkv6Output,
  kWkv4Output,
  kGatedNorm,
  kDepthwiseConv,
  kSquaredRelu,
  kSwiglu,
  kTanh,
  kSigmoid,
  kSilu,
  kGelu,
};

std::vector<Fused> all_fused();
std::string_view name_of(Fused op);

struct FusedOperands {
  /// [B, T, C] each, and undefined where an optional one is absent. The last may be a stack [K, B, T, C] of the rest.
  Tensors tokens;
  /// C values each, in any shape, or undefined. An operator's two scalars come as one tensor.
  Tensors parameters;
  /// [B]: drop path's factor for each image, if there is one.
  at::Tensor scales;
  double eps = 0;
  std::int64_t head_size = 0;
  /// A shift takes an empty grid as a plain sequence.
  Grid grid;
  ScanOrder order = ScanOrder::kRows;
};

/// By a kernel where there is one, and otherwise composed. Differentiable in the tokens and the parameters. The
/// residual stream comes out in fp32, and all else in the type of the matrix products.
Tensors run_fused(Fused op, const FusedOperands& operands);

/// The same from LibTorch's own operators: the specification of each kernel. It computes in fp32, or in fp64 if that
/// is what it is given.
Tensors run_composed(Fused op, const FusedOperands& operands);

/// `depthwise_conv` from LibTorch's own operators, with the C weights of each place of a square window of any odd side.
at::Tensor composed_depthwise_conv(const at::Tensor& x, Grid grid, at::TensorList taps, const at::Tensor& bias);

/// What kernels/fused/operands.h says of an operator, as values.
struct Signature {
  [[nodiscard]] bool is_saved(std::size_t token) const { return (saved >> token & 1U) != 0; }

  /// The type of a token tensor, where that of the matrix products is `narrow`.
  [[nodiscard]] c10::ScalarType type_of(std::size_t token, c10::ScalarType narrow) const {
    return (wide >> token & 1U) != 0 && narrow != c10::kDouble ? c10::kFloat : narrow;
  }

  /// The tokens from `first` on, each in its type.
  [[nodiscard]] Tensors typed(Tensors given, c10::ScalarType narrow, std::size_t first = 0) const;

  std::string_view name;
  /// What a profile calls its passes.
  std::string forward_name, backward_name;
  std::size_t inputs, tokens, parameters;
  unsigned wide, saved;
  bool repeats_input, repeats_gradient, has_scalars, is_pointwise, shifts, needs_heads;
};

const Signature& signature_of(Fused op);

/// The type of the matrix products: autocast's, or else the operands' own. Only the stream may be wider.
c10::ScalarType narrow_type(const FusedOperands& operands);

/// A stack at the end replaced by its members.
Tensors unstacked(Tensors tokens);

}  // namespace keel::ops

// What kernels/fused/operands.h says of an operator, as values. Private to ops.
#pragma once

#include <string>

#include "ops/fused/fused.h"

namespace keel::ops {

struct Signature {
  [[nodiscard]] bool is_wide(std::size_t token) const { return (wide >> token & 1U) != 0; }
  [[nodiscard]] bool is_saved(std::size_t token) const { return (saved >> token & 1U) != 0; }

  /// The type of a token tensor, where that of the matrix products is `narrow`.
  [[nodiscard]] c10::ScalarType type_of(std::size_t token, c10::ScalarType narrow) const {
    return is_wide(token) && narrow != c10::kDouble ? c10::kFloat : narrow;
  }

  std::string_view name;
  /// What a profile calls its passes.
  std::string forward_name, backward_name;
  std::size_t inputs, tokens, parameters;
  unsigned wide, saved;
  bool repeats_input, repeats_gradient, has_scalars, is_pointwise, needs_heads;
};

const Signature& signature_of(Fused op);

/// The type of the matrix products: autocast's, or else the operands' own. Only the stream may be wider.
c10::ScalarType narrow_type(const FusedOperands& operands);

/// A stack at the end replaced by its members.
Tensors unstacked(Tensors tokens);

}  // namespace keel::ops

// What the kernels declare of their operands, read into `Signature`.
#include <array>

#include "kernels/fused/operands.h"
#include "ops/fused/fused.h"

namespace keel::ops {
namespace {

template <class... Ops>
auto signatures_of(kernels::fused::List<Ops...> /*all*/) {
  static_assert(sizeof...(Ops) == static_cast<std::size_t>(Fused::kGelu) + 1);
  return std::array{Signature{.name = Ops::kName,
                              .forward_name = std::string("keel::") + Ops::kName,
                              .backward_name = std::string("keel::") + Ops::kName + "_backward",
                              .inputs = Ops::kInputs,
                              .tokens = Ops::kTokens,
                              .parameters = Ops::kParameters,
                              .wide = Ops::kWide,
                              .saved = Ops::kSaved,
                              .repeats_input = Ops::kRepeatsInput,
                              .repeats_gradient = Ops::kRepeatsGradient,
                              .has_scalars = Ops::kHasScalars,
                              .is_pointwise = Ops::kIsPointwise,
                              .needs_heads = Ops::kHasHeads || Ops::kShifts}...};
}

const auto& all_signatures() {
  static const auto kAll = signatures_of(kernels::fused::All());
  return kAll;
}

}  // namespace

Tensors Signature::typed(Tensors given, c10::ScalarType narrow, std::size_t first) const {
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].defined()) given[i] = given[i].to(type_of(first + i, narrow));
  }
  return given;
}

const Signature& signature_of(Fused op) { return all_signatures().at(static_cast<std::size_t>(op)); }

std::string_view name_of(Fused op) { return signature_of(op).name; }

std::vector<Fused> all_fused() {
  std::vector<Fused> all(all_signatures().size());
  for (std::size_t number = 0; number < all.size(); ++number) all[number] = static_cast<Fused>(number);
  return all;
}

c10::ScalarType narrow_type(const FusedOperands& operands) {
  for (const at::Tensor& operand : concatenate(operands.tokens, operands.parameters)) {
    if (operand.defined() && product_type(operand) != at::kFloat) return product_type(operand);
  }
  return at::kFloat;
}

Tensors unstacked(Tensors tokens) {
  if (!tokens.back().defined() || tokens.back().dim() != 4) return tokens;
  const Tensors members = tokens.back().unbind();
  tokens.pop_back();
  return concatenate(tokens, members);
}

}  // namespace keel::ops

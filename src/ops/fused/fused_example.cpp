#include "ops/fused/fused_example.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/compute.h"
#include "ops/fused/fused_signature.h"

namespace keel::ops {
namespace {

/// Multiples of 1/64 between -2 and 2.
at::Tensor exact_values(at::IntArrayRef shape, const at::Generator& generator) {
  return at::empty(shape).random_(-128, 128, generator).div_(64);
}

/// Each letter is an operand: x is there, - is absent, and a digit is a stack of so many tokens, or so many scalars.
struct Variant {
  std::string_view tokens, parameters;
  bool drops = false;
  ScanOrder order = ScanOrder::kRows;
};

std::vector<Variant> variants_of(Fused op) {
  using enum ScanOrder;
  switch (op) {
    case Fused::kNorm:
      return {{"x", "xx"}};
    case Fused::kAddNorm:
      return {{"xx", "xx"}, {"xx", "xx", true}};
    case Fused::kMixNorm:
      return {{"xx", "xx2"}};
    case Fused::kResidual:
      return {{"xx-", "---"}, {"xxx", "---", true}, {"xx-", "--x"}, {"xx-", "xx-"}, {"xxx", "xxx", true}};
    case Fused::kShiftBlend:
      return {{"x", "x"},
              {"x", "x", false, kRowsReversed},
              {"x", "x", false, kColumnsReversed},
              {"x", "x", false, kColumns}};
    case Fused::kBlends:
      return {{"xx4", "xxxx"}, {"xx5", "xxxxx"}};
    case Fused::kShiftMixes:
      return {{"x", "xx"}};
    case Fused::kWkv7Operands:
      return {{"xxx-x4", "xxxx-x"}, {"xxxxx5", "xxxxxx"}};
    case Fused::kWkv7Output:
      return {{"xxx", "xx"}};
    case Fused::kWkv6Output:
      return {{"xx", "xx--"}, {"xx", "xxxx"}};
    case Fused::kSquaredRelu:
      return {{"x", "--"}, {"x", "xx"}};
    default:
      return {{"x", ""}};
  }
}

}  // namespace

std::vector<FusedExample> fused_examples(Fused op, const FusedExample::Shape& shape) {
  const at::Generator generator = at::detail::createCPUGenerator(static_cast<std::uint64_t>(op));
  std::vector<FusedExample> examples;
  for (const Variant& variant : variants_of(op)) {
    FusedOperands operands{.eps = 1e-3, .head_size = shape.head_size, .grid = shape.grid, .order = variant.order};
    for (const char kind : variant.tokens) {
      at::DimVector sizes{shape.batch, shape.grid.tokens(), shape.width};
      if (kind != 'x') sizes.insert(sizes.begin(), kind - '0');
      operands.tokens.push_back(kind == '-' ? at::Tensor() : exact_values(sizes, generator));
    }
    for (const char kind : variant.parameters) {
      operands.parameters.push_back(kind == '-' ? at::Tensor()
                                                : exact_values({kind == 'x' ? shape.width : kind - '0'}, generator));
    }
    if (variant.drops) operands.scales = exact_values({shape.batch}, generator);
    examples.push_back({op, operands});
  }
  return examples;
}

Tensors FusedExample::results(const std::function<Tensors(Fused, const FusedOperands&)>& run, c10::Device device,
                              c10::ScalarType precision) const {
  const c10::AutoGradMode with_grad(true);
  const c10::ScalarType wide = precision == at::kDouble ? precision : at::kFloat;
  FusedOperands placed = operands;
  Tensors leaves;
  const auto place = [&](at::Tensor& x, c10::ScalarType type) {
    if (x.defined()) leaves.push_back(x = x.to(device, type).detach().requires_grad_());
  };
  for (std::size_t i = 0; i < placed.tokens.size(); ++i) {
    place(placed.tokens[i], signature_of(op).type_of(i, precision));
  }
  for (at::Tensor& parameter : placed.parameters) place(parameter, wide);
  if (placed.scales.defined()) placed.scales = placed.scales.to(device);

  Tensors all = [&] {
    const Autocast autocast({.device = device, .precision = precision == wide ? at::kFloat : precision});
    return run(op, placed);
  }();
  const at::Generator generator = at::detail::createCPUGenerator(all_fused().size());  // the seed of no operands
  Tensors grad_outputs;
  for (const at::Tensor& y : all) grad_outputs.push_back(exact_values(y.sizes(), generator).to(y.options()));
  const Tensors grads = torch::autograd::grad(all, leaves, grad_outputs);
  for (at::Tensor& y : all) y = y.detach();
  all.insert(all.end(), grads.begin(), grads.end());
  return all;
}

}  // namespace keel::ops

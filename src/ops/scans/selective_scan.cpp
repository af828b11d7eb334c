// The selective scan as an operator. kernels/selective_scan/selective_scan.h has its formulas.
#include "kernels/selective_scan/selective_scan.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "keel/error.h"
#include "keel/selective_scan.h"
#include "ops/registry.h"
#include "ops/scans/scan.h"

namespace keel {
namespace ops::selective {
namespace {

constexpr std::int64_t kExampleDirections = 4;
constexpr std::int64_t example_rank(std::int64_t channels) { return (channels + 15) / 16; }

/// Without inputs, for those of the example.
kernels::Sequences shape_of(const Tensors& inputs, const OperatorCall& call, c10::ScalarType type) {
  kernels::Sequences shape = sequences_of(call, type);
  shape.cross_columns = is_by_column(call.order) ? 1 : std::max<std::int64_t>(call.grid.columns, 1);
  shape.directions = inputs.empty() ? kExampleDirections : inputs[2].size(0);
  shape.rank = inputs.empty() ? example_rank(shape.heads) : inputs[2].size(1);
  const bool has_every_size = shape.directions > 0 && shape.rank > 0 && shape.head_size > 0;
  if (inputs.empty() || (has_every_size && inputs[1].size(3) == kernels::x_width(shape))) return shape;
  throw Error(fmt::format("selective_scan: x is [{}], with R = {} and N = {}.", fmt::join(inputs[1].sizes(), ", "),
                          shape.rank, shape.head_size),
              "Give it the shape [B, T, G, R + 2 N]. G, R and N must be at least 1.");
}

/// Calls a kernel with each thread's range of the parts of the batch.
void in_threads(std::int64_t parts, const auto& kernel) {
  at::parallel_for(0, parts, 1, [&](std::int64_t begin, std::int64_t end) { kernel(kernels::Range{begin, end}); });
}

Tensors widened(at::TensorList tensors) {
  return map_tensors(tensors,
                     [](const at::Tensor& x) { return x.scalar_type() == at::kDouble ? x : x.to(at::kFloat); });
}

/// fp64 takes the reference. The vectorised kernel saves its states only where they are no larger than u.
Tensors forward(const Tensors& inputs, const OperatorCall& call) {
  const Tensors wide = widened(inputs);
  const kernels::Sequences shape = shape_of(wide, call, wide[0].scalar_type());
  const auto in = pointers_to<kernels::SelectiveInputs>(wide);
  const at::Tensor y = wide[0].new_empty(wide[0].sizes());
  if (y.scalar_type() == at::kDouble) {
    in_threads(shape.batch, [&](kernels::Range images) {
      kernels::reference::selective_scan_forward(shape, images, in, y.data_ptr());
    });
    return {y};
  }
  const bool saves = call.needs_backward && shape.directions * shape.head_size <= kernels::cpu::kSelectiveSteps;
  const at::Tensor states = y.new_empty({saves ? shape.batch * kernels::cpu::selective_states(shape) : 0});
  in_threads(shape.batch * kernels::cpu::selective_parts(shape), [&](kernels::Range parts) {
    kernels::cpu::selective_scan_forward(shape, parts, in, y.data_ptr<float>(),
                                         saves ? states.data_ptr<float>() : nullptr);
  });
  return {y, states};
}

Tensors backward(const Tensors& saved, const at::Tensor& grad_y, const OperatorCall& call) {
  const Tensors wide = widened(at::TensorList(saved).slice(0, 6));
  const kernels::Sequences shape = shape_of(wide, call, wide[0].scalar_type());
  const bool is_reference = shape.element == kernels::Element::kFloat64;
  const std::int64_t parts = is_reference ? 1 : kernels::cpu::selective_parts(shape);
  Tensors grads{wide[0].new_empty(wide[0].sizes()),
                wide[1].new_empty({shape.batch, parts, shape.tokens, shape.directions, kernels::x_width(shape)})};
  for (const at::Tensor& parameter : at::TensorList(wide).slice(2)) {
    grads.push_back(parameter.new_empty({shape.batch, parameter.numel()}));
  }
  const auto in = pointers_to<kernels::SelectiveInputs>(wide);
  const auto grad = pointers_to<kernels::SelectiveGradients>(grads);
  in_threads(shape.batch * parts, [&](kernels::Range range) {
    if (is_reference) return kernels::reference::selective_scan_backward(shape, range, in, grad_y.data_ptr(), grad);
    const float* states = saved.back().numel() > 0 ? saved.back().const_data_ptr<float>() : nullptr;
    kernels::cpu::selective_scan_backward(shape, range, in, states, grad_y.const_data_ptr<float>(), grad);
  });
  grads[1] = parts == 1 ? grads[1].squeeze(1) : grads[1].sum(1);
  for (std::size_t i = 0; i < grads.size(); ++i) {
    grads[i] = i < 2 ? grads[i].type_as(saved[i]) : grads[i].sum(0).view(saved[i].sizes());
  }
  return grads;
}

/// The parameters are spread about their initial values.
Tensors example(const OperatorShape& shape, const at::Generator& generator) {
  const auto [batch, tokens, channels, state_size] = shape;
  const std::int64_t directions = kExampleDirections, rank = example_rank(channels);
  const auto normal = [&](at::IntArrayRef sizes) { return at::empty(sizes).normal_(0, 1, generator); };
  const auto uniform = [&](at::IntArrayRef sizes, double low, double high) {
    return at::empty(sizes).uniform_(low, high, generator);
  };
  return {normal({batch, tokens, channels}),
          normal({batch, tokens, directions, rank + (2 * state_size)}),
          uniform({directions, rank, channels}, -1, 1) / std::sqrt(rank),
          uniform({directions, channels}, -7, 1),
          -uniform({directions, state_size, channels}, -1, 3).exp(),
          normal({directions, channels})};
}

const bool kRegistered = register_operator({
    .name = "selective_scan",
    .inputs = {{"u", "BTH"}, {"x", "BTGX"}, {"dt_weight", "GRH"}, {"dt_bias", "GH"}, {"a", "GNH"}, {"d", "GH"}},
    .reference = {.forward = forward, .backward = backward},
    .example = example,
    .cpu_kernel = Kernel{kHighway, forward, backward},
    .gpu_kernels = {gpu_scan("selective_scan", "chunked", shape_of)},
    // As VMamba's authors count it: four directions of 9 N + 1 multiply-adds.
    .flops = [](std::int64_t n) { return static_cast<double>(2 * kExampleDirections * ((9 * n) + 1)); },
    .label = "selective scan",
    .state_sizes = {1, 16},
    .has_fp32_output = true,
});

/// Kernels take the channels last. Anything that is not three-dimensional is left for `run_operator` to refuse.
at::Tensor channels_last(const at::Tensor& x) { return x.defined() && x.dim() == 3 ? x.transpose(1, 2) : x; }

}  // namespace
}  // namespace ops::selective

at::Tensor selective_scan(const at::Tensor& u, const at::Tensor& x, const at::Tensor& dt_weight,
                          const at::Tensor& dt_bias, const at::Tensor& a, const at::Tensor& d, Grid grid) {
  using ops::selective::channels_last;
  if (grid == Grid{}) throw Error("selective_scan: the grid is 0 x 0.", "Give the grid that the T tokens fill.");
  return run_operator("selective_scan", {u, x, channels_last(dt_weight), dt_bias, channels_last(a), d},
                      ScanOrder::kRows, grid);
}

}  // namespace keel

// The operator WKV4. kernels/wkv4/wkv4.h has its formulas.
#include "kernels/wkv4/wkv4.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "keel/wkv.h"
#include "ops/registry.h"
#include "ops/scans/scan.h"

namespace keel {
namespace ops::wkv4_scan {
namespace {

void run_on_strips(const auto& kernel, const OperatorCall& call, const Tensors& inputs, const auto&... arguments) {
  const kernels::Sequences shape = sequences_of(call, inputs[0].scalar_type());
  const auto in = pointers_to<kernels::Wkv4Inputs>(inputs);
  at::parallel_for(0, shape.batch * kernels::wkv4_strips_per_image(shape), 1,
                   [&](std::int64_t begin, std::int64_t end) {
                     kernel(shape, kernels::Range{.begin = begin, .end = end}, in, arguments...);
                   });
}

template <auto kKernel>
Tensors forward(const Tensors& inputs, const OperatorCall& call) {
  const at::Tensor y = inputs[0].new_empty(inputs[0].sizes());
  run_on_strips(kKernel, call, inputs, y.data_ptr());
  return {y};
}

template <auto kKernel>
Tensors backward(const Tensors& saved, const at::Tensor& grad_y, const OperatorCall& call) {
  const auto by_image = [&] { return saved[2].new_empty({grad_y.size(0), grad_y.size(2)}); };
  const Tensors grads{grad_y.new_empty(grad_y.sizes()), grad_y.new_empty(grad_y.sizes()), by_image(), by_image()};
  run_on_strips(kKernel, call, saved, grad_y.data_ptr(), pointers_to<kernels::Wkv4Gradients>(grads));
  return {grads[0], grads[1], grads[2].sum(0), grads[3].sum(0)};
}

Tensors example(const OperatorShape& shape, const at::Generator& generator) {
  const std::int64_t width = shape.heads;
  const auto normal = [&] { return at::empty({shape.batch, shape.tokens, width}).normal_(0, 1, generator); };
  const auto parameter = [&](double low, double high) {
    return at::empty({width}).uniform_(low, high, generator).div_(shape.tokens);
  };
  return {normal(), normal(), parameter(-5, 8), parameter(-2, 2)};
}

// It has no heads, so H is the width.
const bool kRegistered = register_operator({
    .name = "wkv4",
    .inputs = {{"k", "BTH"}, {"v", "BTH"}, {"w", "H"}, {"u", "H"}},
    .reference = {.forward = forward<kernels::reference::wkv4_forward>,
                  .backward = backward<kernels::reference::wkv4_backward>},
    .example = example,
    .cpu_kernel = Kernel{kHighway, forward<kernels::cpu::wkv4_forward>, backward<kernels::cpu::wkv4_backward>},
    .gpu_kernels = {gpu_scan("wkv4", "chunked")},
    .flops = [](std::int64_t /*state_size*/) { return 13.0; },
    .label = "WKV4",
    .family = "WKV",
    .state_sizes = {1},
});

}  // namespace
}  // namespace ops::wkv4_scan

at::Tensor wkv4(const at::Tensor& w, const at::Tensor& u, const at::Tensor& k, const at::Tensor& v) {
  return run_operator("wkv4", {k, v, w, u});
}

}  // namespace keel

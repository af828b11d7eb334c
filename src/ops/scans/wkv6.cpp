// The operator WKV6. kernels/wkv6/wkv6.h has its formulas.
#include "kernels/wkv6/wkv6.h"

#include <ATen/ops/empty.h>

#include "keel/wkv.h"
#include "ops/registry.h"
#include "ops/scans/scan.h"

namespace keel {
namespace ops::wkv6_scan {
namespace {

template <auto kKernel>
Tensors forward(const Tensors& inputs, const OperatorCall& call) {
  const at::Tensor y = inputs[0].new_empty(inputs[0].sizes());
  run_on_cpu(kKernel, call, y, pointers_to<kernels::Wkv6Inputs>(inputs), y.data_ptr());
  return {y};
}

template <auto kKernel>
Tensors backward(const Tensors& saved, const at::Tensor& grad_y, const OperatorCall& call) {
  Tensors grads = empty_like_each(at::TensorList(saved).slice(0, 4));
  grads.push_back(saved[4].new_empty({call.shape.batch, call.shape.heads, call.shape.head_size}));
  run_on_cpu(kKernel, call, saved[0], pointers_to<kernels::Wkv6Inputs>(saved), grad_y.data_ptr(),
             pointers_to<kernels::Wkv6Gradients>(grads));
  grads.back() = grads.back().sum(0);
  return grads;
}

Tensors example(const OperatorShape& shape, const at::Generator& generator) {
  const auto empty = [&] { return at::empty({shape.batch, shape.tokens, shape.heads, shape.head_size}); };
  const auto normal = [&] { return empty().normal_(0, 1, generator); };
  return {normal(), normal(), normal(), empty().uniform_(-6, -0.5, generator), normal()[0][0].clone()};
}

const bool kRegistered = register_operator({
    .name = "wkv6",
    .inputs = {{"r", "BTHN"}, {"k", "BTHN"}, {"v", "BTHN"}, {"w", "BTHN"}, {"u", "HN"}},
    .reference = {.forward = forward<kernels::reference::wkv6_forward>,
                  .backward = backward<kernels::reference::wkv6_backward>},
    .example = example,
    .cpu_kernel = Kernel{kHighway, forward<kernels::cpu::wkv6_forward>, backward<kernels::cpu::wkv6_backward>},
    .gpu_kernels = {gpu_scan("wkv6", "chunked"), gpu_scan("wkv6", "recurrent")},
    .head_sizes = {32, 64},
    .flops = [](std::int64_t n) { return static_cast<double>(10 * n * n); },
    .label = "WKV6",
    .family = "WKV",
});

}  // namespace
}  // namespace ops::wkv6_scan

at::Tensor wkv6(const at::Tensor& r, const at::Tensor& k, const at::Tensor& v, const at::Tensor& w, const at::Tensor& u,
                ScanOrder order, Grid grid) {
  return run_operator("wkv6", {r, k, v, w, u}, order, grid);
}

}  // namespace keel

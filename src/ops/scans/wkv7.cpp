// The operator WKV7. kernels/wkv7/wkv7.h has its formulas.
#include "kernels/wkv7/wkv7.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include "keel/wkv.h"
#include "ops/registry.h"
#include "ops/scans/scan.h"

namespace keel {
namespace ops::wkv7_scan {
namespace {

/// fp64 takes the reference. The vectorised kernel also saves z.
Tensors forward(const Tensors& inputs, const OperatorCall& call) {
  const auto in = pointers_to<kernels::Wkv7Inputs>(inputs);
  const at::Tensor y = inputs[0].new_empty(inputs[0].sizes());
  if (y.scalar_type() == at::kDouble) {
    run_on_cpu(kernels::reference::wkv7_forward, call, y, in, y.data_ptr());
    return {y};
  }
  const at::Tensor z = at::empty({y.numel()}, at::kFloat);
  run_on_cpu(kernels::cpu::wkv7_forward, call, y, in, y.data_ptr(), z.data_ptr<float>());
  return {y, z};
}

Tensors backward(const Tensors& saved, const at::Tensor& grad_y, const OperatorCall& call) {
  const auto in = pointers_to<kernels::Wkv7Inputs>(saved);
  Tensors grads = empty_like_each(at::TensorList(saved).slice(0, 6));
  const auto grad = pointers_to<kernels::Wkv7Gradients>(grads);
  if (saved[0].scalar_type() == at::kDouble) {
    run_on_cpu(kernels::reference::wkv7_backward, call, saved[0], in, grad_y.data_ptr(), grad);
  } else {
    const float* z = saved.back().const_data_ptr<float>();
    run_on_cpu(kernels::cpu::wkv7_backward, call, saved[0], in, z, grad_y.data_ptr(), grad);
  }
  return grads;
}

Tensors example(const OperatorShape& shape, const at::Generator& generator) {
  const auto empty = [&] { return at::empty({shape.batch, shape.tokens, shape.heads, shape.head_size}); };
  const auto normal = [&] { return empty().normal_(0, 1, generator); };
  const auto uniform = [&](double low, double high) { return empty().uniform_(low, high, generator); };
  const at::Tensor key = normal(), kappa = key / key.norm(2, {-1}, /*keepdim=*/true);
  return {normal(), uniform(-6, -0.5), normal(), normal(), -kappa, kappa * uniform(0, 1)};
}

const bool kRegistered = register_operator({
    .name = "wkv7",
    .inputs = {{"r", "BTHN"}, {"w", "BTHN"}, {"k", "BTHN"}, {"v", "BTHN"}, {"a", "BTHN"}, {"b", "BTHN"}},
    .reference = {.forward = forward, .backward = backward},
    .example = example,
    .cpu_kernel = Kernel{kHighway, forward, backward},
    .gpu_kernels = {gpu_scan("wkv7", "chunked"), gpu_scan("wkv7", "recurrent")},
    .head_sizes = {32, 64},
    .flops = [](std::int64_t n) { return static_cast<double>(9 * n * n); },
    .label = "WKV7",
    .family = "WKV",
});

}  // namespace
}  // namespace ops::wkv7_scan

at::Tensor wkv7(const at::Tensor& r, const at::Tensor& w, const at::Tensor& k, const at::Tensor& v, const at::Tensor& a,
                const at::Tensor& b, ScanOrder order, Grid grid) {
  return run_operator("wkv7", {r, w, k, v, a, b}, order, grid);
}

}  // namespace keel

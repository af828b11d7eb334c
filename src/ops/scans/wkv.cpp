#include "keel/wkv.h"

#include <ATen/record_function.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "core/compute.h"
#include "keel/error.h"
#include "ops/autocast.h"
#include "ops/gradient.h"
#include "ops/recompute.h"
#include "ops/scans/wkv_backend.h"

namespace keel {
namespace ops {
namespace {

std::string describe(const at::Tensor& x) {
  if (!x.defined()) return "undefined";
  return fmt::format("{} [{}] on {}", precision_name(x.scalar_type()), fmt::join(x.sizes(), ", "), x.device().str());
}

[[noreturn]] void refuse(int version, const std::string& cause, const std::string& fix) {
  throw Error(fmt::format("wkv{}: {}", version, cause), fix);
}

/// The token tensors, whose one-letter `names` are in order, ready for a kernel.
Tensors checked_tokens(int version, std::string_view names, Tensors tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    at::Tensor& x = tensors[i];
    if (!x.defined() || x.dim() != 4 || x.size(1) < 1) {
      refuse(version, fmt::format("{} is {}.", names[i], describe(x)), "Give a [B, T, H, N] tensor with T >= 1.");
    }
    x = x.to(product_type(x));
    const at::Tensor& r = tensors[0];
    if (x.sizes() != r.sizes() || x.scalar_type() != r.scalar_type() || x.device() != r.device()) {
      refuse(version, fmt::format("{} is {}, but r is {}.", names[i], describe(x), describe(r)),
             "Give token tensors of one shape and type, on one device.");
    }
  }
  const at::Tensor& r = tensors[0];
  const c10::ScalarType type = r.scalar_type();
  const bool fast = type == at::kFloat || type == at::kBFloat16 || (type == at::kHalf && !r.is_cpu());
  const bool has_kernel = fast ? has_wkv_kernel(r.size(3)) : type == at::kDouble && r.is_cpu();
  if (!has_kernel) {
    refuse(version, fmt::format("there is no kernel for {}.", describe(r)),
           r.is_cpu() ? "Use fp32 or bf16, and heads of 32 or 64."
                      : "Use fp32, bf16 or fp16, and heads of 32 or 64. Only the CPU has fp64.");
  }
  if (!r.is_cpu() && std::max(r.size(1), r.size(0) * r.size(2)) > kernels::kGpuMostItems) {
    refuse(version, fmt::format("r is {}.", describe(r)), "On a GPU, keep T and B * H within 2^30.");
  }
  for (at::Tensor& x : tensors) x = x.contiguous();
  return tensors;
}

WkvPass wkv_on_device(int version, const kernels::Sequences& shape, const Tensors& inputs, bool for_backward) {
  const at::Tensor& r = inputs[0];
  if (r.is_cpu()) return wkv_on_cpu(version, shape, inputs);
  if (wkv_method_in_use(r.device(), version, r.scalar_type()) == kWkvThroughCpu) {
    return wkv_through_cpu(version, shape, inputs);
  }
  return wkv_on_gpu(find_kernel({r.device(), version, r.scalar_type()}), shape, inputs, for_backward);
}

Pass wkv_pass(int version, const kernels::Sequences& shape, const Tensors& inputs, bool for_backward) {
  decltype(WkvPass::backward) backward;
  const Tensors results = costly([&] {  // y, then what backward needs besides the inputs
    RECORD_FUNCTION(version == 6 ? "keel::wkv6" : "keel::wkv7", std::vector<c10::IValue>());
    const WkvPass pass = wkv_on_device(version, shape, inputs, for_backward);
    backward = pass.backward;
    return concatenate({pass.y}, at::TensorList(pass.saved).slice(inputs.size()));
  });
  return {.outputs = {results.front()},
          .saved = concatenate(inputs, at::TensorList(results).slice(1)),
          .backward = [version, backward](const Tensors& saved, const Tensors& grads) {
            const at::Tensor grad_y = grads.front().contiguous();
            RECORD_FUNCTION(version == 6 ? "keel::wkv6_backward" : "keel::wkv7_backward", std::vector<c10::IValue>());
            return backward(saved, grad_y);
          }};
}

at::Tensor apply(int version, const Tensors& inputs, ScanOrder order, Grid grid) {
  const bool by_column = is_by_column(order);
  if ((by_column || grid != Grid{}) && (grid.rows < 1 || grid.tokens() != inputs[0].size(1))) {
    refuse(version, fmt::format("the grid is {} x {}, but r is {}.", grid.rows, grid.columns, describe(inputs[0])),
           "Give the grid that the T tokens fill.");
  }
  const auto shape = sequences_of(inputs[0], by_column ? grid.columns : 1, is_reversed(order));
  const bool for_backward = c10::GradMode::is_enabled() && std::ranges::any_of(inputs, &at::Tensor::requires_grad);
  return with_gradient(inputs, [&] { return wkv_pass(version, shape, inputs, for_backward); }).front();
}

}  // namespace
}  // namespace ops

at::Tensor wkv6(const at::Tensor& r, const at::Tensor& k, const at::Tensor& v, const at::Tensor& w, const at::Tensor& u,
                ScanOrder order, Grid grid) {
  auto inputs = ops::checked_tokens(6, "rkvw", {r, k, v, w});
  if (!u.defined() || u.sizes() != r.sizes().slice(2) || u.device() != r.device()) {
    ops::refuse(6, fmt::format("u is {}, but r is {}.", ops::describe(u), ops::describe(r)),
                "Give u the shape [H, N], on the same device.");
  }
  inputs.push_back(u.to(r.scalar_type() == at::kDouble ? at::kDouble : at::kFloat).contiguous());
  return ops::apply(6, inputs, order, grid);
}

at::Tensor wkv7(const at::Tensor& r, const at::Tensor& w, const at::Tensor& k, const at::Tensor& v, const at::Tensor& a,
                const at::Tensor& b, ScanOrder order, Grid grid) {
  return ops::apply(7, ops::checked_tokens(7, "rwkvab", {r, w, k, v, a, b}), order, grid);
}

}  // namespace keel

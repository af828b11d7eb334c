#include "keel/wkv.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>
#include <torch/csrc/autograd/custom_function.h>

#include "core/compute.h"
#include "keel/error.h"
#include "ops/autocast.h"
#include "ops/wkv_backend.h"
#include "ops/wkv_choice.h"

namespace keel {
namespace ops {
namespace {

using torch::autograd::AutogradContext;
using Tensors = std::vector<at::Tensor>;

const WkvBackend& backend_for(c10::Device device) {
  if (device.is_cpu()) return cpu_wkv_backend();
  throw Error(fmt::format("this build has no WKV kernel for the device {}.", device.str()), "Use launch.devices=cpu.");
}

std::string describe(const at::Tensor& x) {
  if (!x.defined()) return "undefined";
  return fmt::format("{} [{}] on {}", precision_name(x.scalar_type()), fmt::join(x.sizes(), ", "), x.device().str());
}

[[noreturn]] void refuse(Wkv version, const std::string& cause, const std::string& fix) {
  throw Error(fmt::format("wkv{}: {}", static_cast<int>(version), cause), fix);
}

/// The token tensors, whose one-letter `names` are in order, ready for a kernel.
Tensors checked_tokens(Wkv version, std::string_view names, Tensors tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    at::Tensor& x = tensors[i];
    if (!x.defined() || x.dim() != 4 || x.size(1) < 1) {
      refuse(version, fmt::format("{} is {}.", names[i], describe(x)), "Give a [B, T, H, N] tensor with T >= 1.");
    }
    x = autocast(x).contiguous();
    const at::Tensor& r = tensors[0];
    if (x.sizes() != r.sizes() || x.scalar_type() != r.scalar_type() || x.device() != r.device()) {
      refuse(version, fmt::format("{} is {}, but r is {}.", names[i], describe(x), describe(r)),
             "Give token tensors of one shape and type, on one device.");
    }
  }
  const at::Tensor& r = tensors[0];
  const bool fast = r.scalar_type() == at::kFloat || r.scalar_type() == at::kBFloat16;
  if (r.scalar_type() != at::kDouble && !(fast && has_wkv_kernel(r.size(3)))) {
    refuse(version, fmt::format("there is no kernel for {}.", describe(r)), "Use fp32 or bf16, and heads of 32 or 64.");
  }
  return tensors;
}

kernels::Sequences sequences_of(const at::Tensor& r, std::int64_t columns, bool reversed) {
  auto element = kernels::Element::kFloat32;
  if (r.scalar_type() == at::kBFloat16) element = kernels::Element::kBFloat16;
  if (r.scalar_type() == at::kDouble) element = kernels::Element::kFloat64;
  return {.batch = r.size(0),
          .tokens = r.size(1),
          .heads = r.size(2),
          .head_size = r.size(3),
          .element = element,
          .columns = columns,
          .reversed = reversed};
}

struct WkvFunction : torch::autograd::Function<WkvFunction> {
  static at::Tensor forward(AutogradContext* context, at::TensorList inputs, Wkv version, std::int64_t columns,
                            bool reversed) {
    const at::Tensor& r = inputs[0];
    const Tensors results = backend_for(r.device()).forward(version, sequences_of(r, columns, reversed), inputs);
    Tensors saved = inputs.vec();
    saved.insert(saved.end(), results.begin() + 1, results.end());
    context->save_for_backward(saved);
    context->saved_data["version"] = static_cast<std::int64_t>(version);
    context->saved_data["columns"] = columns;
    context->saved_data["reversed"] = reversed;
    return results[0];
  }

  static Tensors backward(AutogradContext* context, const Tensors& grad_y) {
    const Tensors saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const auto shape = sequences_of(saved[0], data["columns"].toInt(), data["reversed"].toBool());
    const auto version = static_cast<Wkv>(data["version"].toInt());
    Tensors grads = backend_for(saved[0].device()).backward(version, shape, saved, grad_y[0].contiguous());
    grads.resize(grads.size() + 3);  // none for the three arguments that are not tensors
    return grads;
  }
};

at::Tensor apply(Wkv version, const Tensors& inputs, ScanOrder order, Grid grid) {
  const bool by_column = is_by_column(order);
  if ((by_column || grid != Grid{}) && (grid.rows < 1 || grid.tokens() != inputs[0].size(1))) {
    refuse(version, fmt::format("the grid is {} x {}, but r is {}.", grid.rows, grid.columns, describe(inputs[0])),
           "Give the grid that the T tokens fill.");
  }
  return WkvFunction::apply(at::TensorList(inputs), version, by_column ? grid.columns : 1, is_reversed(order));
}

}  // namespace

std::string wkv_kernel_name(c10::Device device) { return backend_for(device).name(); }

}  // namespace ops

at::Tensor wkv6(const at::Tensor& r, const at::Tensor& k, const at::Tensor& v, const at::Tensor& w, const at::Tensor& u,
                ScanOrder order, Grid grid) {
  auto inputs = ops::checked_tokens(ops::Wkv::k6, "rkvw", {r, k, v, w});
  if (!u.defined() || u.sizes() != r.sizes().slice(2) || u.device() != r.device()) {
    ops::refuse(ops::Wkv::k6, fmt::format("u is {}, but r is {}.", ops::describe(u), ops::describe(r)),
                "Give u the shape [H, N], on the same device.");
  }
  inputs.push_back(u.to(r.scalar_type() == at::kDouble ? at::kDouble : at::kFloat).contiguous());
  return ops::apply(ops::Wkv::k6, inputs, order, grid);
}

at::Tensor wkv7(const at::Tensor& r, const at::Tensor& w, const at::Tensor& k, const at::Tensor& v, const at::Tensor& a,
                const at::Tensor& b, ScanOrder order, Grid grid) {
  return ops::apply(ops::Wkv::k7, ops::checked_tokens(ops::Wkv::k7, "rwkvab", {r, w, k, v, a, b}), order, grid);
}

}  // namespace keel

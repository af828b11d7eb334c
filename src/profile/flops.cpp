#include "profile/flops.h"

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "ops/registry.h"

namespace keel::profile {
namespace {

/// LibTorch's callbacks are plain functions, so they find their state here.
struct Tally {
  double multiply_adds = 0;
  /// The operator that is being counted. Those that it calls are not.
  const at::RecordFunction* open = nullptr;
  /// What that one adds for each value of its output, which is known only at its end.
  double for_each_output = 0;
};
thread_local Tally tally;

const ops::Registration* scan_named(std::string_view name) {
  const auto& all = ops::all_operators();
  const auto found = std::ranges::find(all, name, &ops::Registration::forward_name);
  return found != all.end() && (*found)->op.flops ? *found : nullptr;
}

bool has_multiply_adds(std::string_view name) {
  return name == "aten::mm" || name == "aten::bmm" || name == "keel::bmm" || name == "keel::sparse_mm" ||
         name == "aten::addmm" || name == "aten::baddbmm" || name == "mkldnn::_linear_pointwise" ||
         name == "aten::convolution" || name == "depthwise convolution" ||
         name == "aten::scaled_dot_product_attention" || name == "keel::attention" || scan_named(name) != nullptr;
}

double multiply_adds_of(const at::RecordFunction& call) {
  const std::string_view name = call.name();
  const auto values = [&](std::size_t input) { return static_cast<double>(call.inputs()[input].toTensor().numel()); };
  const auto size = [&](std::size_t input, std::int64_t dimension) {
    return static_cast<double>(call.inputs()[input].toTensor().size(dimension));
  };
  if (const ops::Registration* scan = scan_named(name)) {
    const std::int64_t n = call.inputs().back().toInt();
    const double heads = values(0) / static_cast<double>(scan->op.state_sizes.empty() ? n : 1);
    // The selective scan also makes the product that gives its step sizes.
    const double product = scan->op.name == "selective_scan" ? size(0, 0) * size(0, 1) * values(2) : 0;
    return (heads * scan->op.flops(n) / 2) + product;
  }
  if (name == "depthwise convolution") return values(0) * values(1) / size(1, 0);
  if (name == "aten::convolution") {  // each output meets one filter, or in a transposed one each input
    const double filter = values(1) / size(1, 0);
    if (call.inputs()[6].toBool()) return values(0) * filter;
    tally.for_each_output = filter;
    return 0;
  }
  if (name == "aten::scaled_dot_product_attention" || name == "keel::attention") {
    return values(0) / size(0, -1) * size(1, -2) * (size(1, -1) + size(2, -1));
  }
  if (name == "mkldnn::_linear_pointwise") return values(0) * size(1, 0);
  const std::size_t left = name == "aten::addmm" || name == "aten::baddbmm" ? 1 : 0;
  return values(left) * size(left + 1, -1);
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
  if (tally.open != nullptr || !has_multiply_adds(call.name())) return nullptr;
  tally.open = &call;
  tally.multiply_adds += multiply_adds_of(call);
  return nullptr;
}

void on_end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  if (tally.open != &call) return;
  if (tally.for_each_output > 0 && !call.outputs().empty()) {
    tally.multiply_adds += tally.for_each_output * static_cast<double>(call.outputs()[0].toTensor().numel());
  }
  tally = {.multiply_adds = tally.multiply_adds};
}

}  // namespace

double count_multiply_adds(const std::function<void()>& work) {
  tally = {};
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(on_start, on_end).needsInputs(true).needsOutputs(true));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  work();
  return tally.multiply_adds;
}

}  // namespace keel::profile

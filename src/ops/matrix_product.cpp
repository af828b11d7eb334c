#include "ops/matrix_product.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/addmm.h>

namespace keel::ops {
namespace {

/// A private operator of LibTorch, and the only one that reaches oneDNN with plain fp32 tensors.
const std::optional<c10::OperatorHandle>& one_dnn_linear() {
  static const auto kHandle = c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  return kHandle;
}

/// It copies a first operand that is transposed. Where the other is smaller, the product is made as (b^T a^T)^T.
at::Tensor by_one_dnn(const c10::OperatorHandle& linear, const at::Tensor& a, const at::Tensor& b,
                      const at::Tensor& bias) {
  const bool swaps = a.stride(1) != 1 && !bias.defined() && b.numel() < a.numel();
  const at::Tensor x = swaps ? b.t() : a, weight = swaps ? a : b.t();
  std::vector<c10::IValue> stack{x,
                                 weight.is_non_overlapping_and_dense() ? weight : weight.contiguous(),
                                 bias.defined() ? c10::IValue(bias) : c10::IValue(),
                                 "none",
                                 c10::List<std::optional<at::Scalar>>(),
                                 ""};
  linear.callBoxed(stack);
  return swaps ? stack.front().toTensor().t() : stack.front().toTensor();
}

at::Tensor multiply_as_given(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Fp32Route route) {
  if (a.dim() == 3) return a.bmm(b);
  const auto& linear = one_dnn_linear();
  const bool suits = a.is_cpu() && a.scalar_type() == at::kFloat && a.numel() > 0 && b.numel() > 0;
  if (route == Fp32Route::kOneDnn && linear && suits) return by_one_dnn(*linear, a, b, bias);
  return bias.defined() ? at::addmm(bias, a, b) : a.mm(b);
}

}  // namespace

bool has_one_dnn() { return one_dnn_linear().has_value(); }

Fp32Route fp32_route() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f") && has_one_dnn()) return Fp32Route::kOneDnn;
#endif
  return Fp32Route::kBlas;
}

at::Tensor matrix_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Fp32Route route) {
  if (a.scalar_type() != at::kBFloat16 || !emulates_bf16(a.device())) return multiply_as_given(a, b, bias, route);
  const auto wide = [](const at::Tensor& x) { return x.defined() ? x.to(at::kFloat) : x; };
  const at::Tensor product = multiply_as_given(wide(a), wide(b), wide(bias), route);
  return product.to(at::kBFloat16);
}

bool emulates_bf16(c10::Device device) {
  static const bool kOneDnnHasBf16 = [] {
    const auto question = c10::Dispatcher::singleton().findSchema({"mkldnn::_is_mkldnn_bf16_supported", ""});
    std::vector<c10::IValue> answer;
    if (question) question->callBoxed(answer);
    return !answer.empty() && answer.front().toBool();
  }();
  return device.is_cpu() && !kOneDnnHasBf16;
}

}  // namespace keel::ops

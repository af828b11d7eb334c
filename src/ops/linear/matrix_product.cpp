// The only file that reaches oneDNN, through private operators of LibTorch, which tests/ops/libtorch_internals_test.cpp
// watches. Do not link a second oneDNN for its faster interfaces: the two share some weak symbols, and with 3.13 beside
// LibTorch 2.10 its fp32 product fell back to reference code, at a third of the speed.
#include "ops/linear/matrix_product.h"

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "kernels/cpu/transpose.h"

namespace keel::ops {
namespace {

/// A private operator of LibTorch, and the only one that reaches oneDNN with plain fp32 tensors.
const std::optional<c10::OperatorHandle>& one_dnn_linear() {
  static const auto kHandle = c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  return kHandle;
}

/// A first operand that is transposed must be copied. Where the other is smaller, the product is made as (b^T a^T)^T.
at::Tensor by_one_dnn(const c10::OperatorHandle& linear, const at::Tensor& a, const at::Tensor& b,
                      const at::Tensor& bias) {
  const bool swaps = a.stride(1) != 1 && !bias.defined() && b.numel() < a.numel();
  const at::Tensor x = swaps ? b.t() : a, weight = swaps ? a : b.t();
  std::vector<c10::IValue> stack{by_rows(x),
                                 weight.is_non_overlapping_and_dense() ? weight : weight.contiguous(),
                                 bias.defined() ? c10::IValue(bias.contiguous()) : c10::IValue(),
                                 "none",
                                 c10::List<std::optional<at::Scalar>>(),
                                 ""};
  linear.callBoxed(stack);
  return swaps ? stack.front().toTensor().t() : stack.front().toTensor();
}

/// By oneDNN's inner kernel, which writes each result once. A BLAS clears it first, and at a low rank that is half of
/// the work.
at::Tensor stacks_by_one_dnn(const at::Tensor& left, const at::Tensor& right) {
  RECORD_FUNCTION("keel::bmm", std::vector<c10::IValue>({left, right}));
  const bool swaps = left.stride(2) != 1 && right.numel() < left.numel();
  const at::Tensor a = by_rows(swaps ? right.mT() : left), b = by_rows(swaps ? left.mT() : right);
  constexpr std::int64_t kRowsAtOnce = 48;
  const std::int64_t rows = a.size(1), inner = a.size(2), columns = b.size(2);
  const std::int64_t blocks = (rows + kRowsAtOnce - 1) / kRowsAtOnce;
  at::Tensor c = at::empty({a.size(0), rows, columns}, a.options());
  const float *first_a = a.const_data_ptr<float>(), *first_b = b.const_data_ptr<float>();
  float* first_c = c.data_ptr<float>();
  at::parallel_for(0, a.size(0) * blocks, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t block = begin; block < end; ++block) {
      const std::int64_t member = block / blocks, row = block % blocks * kRowsAtOnce;
      at::native::cpublas::brgemm(std::min(kRowsAtOnce, rows - row), columns, inner, a.stride(1), b.stride(1), columns,
                                  /*add_C=*/false, first_a + (member * a.stride(0)) + (row * a.stride(1)),
                                  first_b + (member * b.stride(0)), first_c + (((member * rows) + row) * columns));
    }
  });
  return swaps ? by_rows(c.mT()) : c;
}

/// On AMD's processors MKL does not use AVX-512, and with AVX2 it wins only where oneDNN must copy `a`.
bool one_dnn_is_faster([[maybe_unused]] const at::Tensor& a, [[maybe_unused]] const at::Tensor& b) {
#ifdef __x86_64__
  constexpr std::int64_t kLeastWork = 1 << 22;  // a call takes tens of microseconds to prepare
  return __builtin_cpu_is("amd") && a.numel() * b.size(-1) >= kLeastWork &&
         (a.stride(-1) == 1 || __builtin_cpu_supports("avx512f"));
#else
  return false;
#endif
}

at::Tensor multiply_as_given(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Fp32Route route) {
  const auto& linear = one_dnn_linear();
  const bool suits = a.is_cpu() && a.scalar_type() == at::kFloat && a.numel() > 0 && b.numel() > 0 &&
                     a.size(-1) == b.size(-2) && (a.dim() == 2 || a.size(0) == b.size(0));
  if (linear && suits && (route == Fp32Route::kOneDnn || one_dnn_is_faster(a, b))) {
    return a.dim() == 2 ? by_one_dnn(*linear, a, b, bias) : stacks_by_one_dnn(a, b);
  }
  if (a.dim() == 3) return a.bmm(b);
  return bias.defined() ? at::addmm(bias, a, b) : a.mm(b);
}

}  // namespace

at::Tensor by_rows(const at::Tensor& x) {
  const std::int64_t rows = x.size(-2), columns = x.size(-1);
  if (x.stride(-1) == 1 && x.stride(-2) >= columns) return x;
  if (x.stride(-2) != 1) return x.clone(at::MemoryFormat::Contiguous);
  at::Tensor result = at::empty(x.sizes(), x.options());
  const std::int64_t lead = x.stride(-1), apart = x.dim() == 3 ? x.stride(0) : 0;
  const float* from = x.const_data_ptr<float>();
  float* to = result.data_ptr<float>();
  constexpr std::int64_t kColumnsAtOnce = 256;
  const std::int64_t blocks = (columns + kColumnsAtOnce - 1) / kColumnsAtOnce;
  at::parallel_for(0, x.numel() / (rows * columns) * blocks, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t block = begin; block < end; ++block) {
      const std::int64_t member = block / blocks, first = block % blocks * kColumnsAtOnce;
      kernels::cpu::transpose(from + (member * apart) + (first * lead), lead, to + (member * rows * columns) + first,
                              columns, std::min(kColumnsAtOnce, columns - first), rows);
    }
  });
  return result;
}

bool has_one_dnn() { return one_dnn_linear().has_value(); }

at::Tensor matrix_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Fp32Route route) {
  if (a.scalar_type() != at::kBFloat16 || !emulates_bf16(a.device())) return multiply_as_given(a, b, bias, route);
  RECORD_FUNCTION("keel::emulated_mm", std::vector<c10::IValue>());  // one operator wherever there is bf16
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

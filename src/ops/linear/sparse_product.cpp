#include "ops/linear/sparse_product.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include <vector>

#include "kernels/sparse/sparse.h"
#include "ops/linear/matrix_product.h"

namespace keel::ops {
namespace {

/// Backward, if there is a `grad`.
at::Tensor run_sparse(const at::Tensor& a, const at::Tensor& b, bool squares_relu, const at::Tensor& grad = {}) {
  RECORD_FUNCTION("keel::sparse_mm", std::vector<c10::IValue>({a, b}));
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.is_cpu() && b.is_cpu() && a.size(1) == b.size(0) && a.size(1) > 0 &&
                  kernels::sparse::takes_columns(b.size(1)) &&
                  (!grad.defined() || (grad.is_cpu() && grad.sizes() == at::IntArrayRef({a.size(0), b.size(1)}))),
              "the operands of a sparse product do not fit");
  const auto matrix = [](const at::Tensor& x) {
    return kernels::sparse::Matrix{x.const_data_ptr<float>(), x.stride(0), x.stride(1)};
  };
  // The kernel reads `a` once, and `b` again for each tile of rows.
  const at::Tensor left = a.stride(0) == 1 ? a : by_rows(a), right = by_rows(b);
  at::Tensor result = at::empty({a.size(0), b.size(grad.defined() ? 0 : 1)}, a.options());
  const at::Tensor c = grad.defined() ? grad.contiguous() : result;
  const kernels::sparse::Product product{.a = matrix(left),
                                         .b = matrix(right),
                                         .c = c.data_ptr<float>(),
                                         .inner = a.size(1),
                                         .columns = b.size(1),
                                         .squares_relu = squares_relu,
                                         .grad_a = grad.defined() ? result.data_ptr<float>() : nullptr};
  constexpr std::int64_t kLeastRows = 32;
  at::parallel_for(0, a.size(0), kLeastRows,
                   [&](std::int64_t begin, std::int64_t end) { kernels::cpu::sparse_product(product, {begin, end}); });
  return result;
}

/// The kernel needs a load for each multiply-add. Intel's AVX-512 would need more sums in flight than it keeps.
bool processor_gains_from_zeros() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && (__builtin_cpu_is("amd") || !__builtin_cpu_supports("avx512f"));
#else
  return false;
#endif
}

}  // namespace

bool suits_sparse_product(c10::Device device, c10::ScalarType type, std::int64_t columns) {
  return device.is_cpu() && type == at::kFloat && kernels::sparse::takes_columns(columns) &&
         processor_gains_from_zeros();
}

at::Tensor sparse_product(const at::Tensor& a, const at::Tensor& b) { return run_sparse(a, b, false); }

at::Tensor squared_relu_product(const at::Tensor& a, const at::Tensor& b) { return run_sparse(a, b, true); }

at::Tensor squared_relu_product_backward(const at::Tensor& a, const at::Tensor& b, const at::Tensor& grad) {
  return run_sparse(a, b, true, grad);
}

}  // namespace keel::ops

#include "ops/linear/sparse_product.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include <vector>

#include "kernels/sparse/sparse.h"

namespace keel::ops {

// The kernel needs a load for each multiply-add. With Intel's AVX-512, too few of its sums are in flight to gain.
bool suits_sparse_product([[maybe_unused]] const at::Tensor& a, [[maybe_unused]] std::int64_t columns) {
#ifdef __x86_64__
  return a.is_cpu() && a.scalar_type() == at::kFloat && a.numel() > 0 && kernels::sparse::takes_columns(columns) &&
         __builtin_cpu_supports("avx2") && (__builtin_cpu_is("amd") || !__builtin_cpu_supports("avx512f"));
#else
  return false;
#endif
}

at::Tensor sparse_product(const at::Tensor& a, const at::Tensor& b) {
  RECORD_FUNCTION("keel::sparse_mm", std::vector<c10::IValue>({a, b}));
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.is_cpu() && b.is_cpu() && a.size(1) == b.size(0) && a.size(1) > 0 &&
                  kernels::sparse::takes_columns(b.size(1)),
              "the operands of a sparse product do not fit");
  const auto with_dense_lines = [](const at::Tensor& x) {
    return x.stride(0) == 1 || x.stride(1) == 1 ? x : x.contiguous();
  };
  const auto matrix = [](const at::Tensor& x) {
    return kernels::sparse::Matrix{x.const_data_ptr<float>(), x.stride(0), x.stride(1)};
  };
  const at::Tensor left = with_dense_lines(a), right = with_dense_lines(b);
  at::Tensor c = at::empty({a.size(0), b.size(1)}, a.options());
  const kernels::sparse::Product product{matrix(left), matrix(right), c.data_ptr<float>(), a.size(1), b.size(1)};
  constexpr std::int64_t kLeastRows = 32;
  at::parallel_for(0, a.size(0), kLeastRows,
                   [&](std::int64_t begin, std::int64_t end) { kernels::cpu::sparse_product(product, {begin, end}); });
  return c;
}

}  // namespace keel::ops

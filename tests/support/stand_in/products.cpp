// What stands for cuBLAS: the products with an fp32 result, which LibTorch has on CUDA alone.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "support/stand_in/stand_in.h"

namespace keel::stand_in {
namespace {

/// An operand of such a product. The refusals are LibTorch's.
at::Tensor widened(const at::Tensor& x, const at::Tensor& other, at::ScalarType result) {
  const at::ScalarType type = x.scalar_type();
  TORCH_CHECK(type == other.scalar_type(), "the operands' types differ");
  TORCH_CHECK(result == type || (result == at::kFloat && c10::isReducedFloatingType(type)), "no such result");
  TORCH_CHECK(type != at::kBFloat16 || options().value("architecture", 90) >= 80, "bf16 to fp32 needs sm_80");
  TORCH_CHECK(type != at::kHalf || !at::globalContext().allowFP16AccumulationCuBLAS(), "fp16 sums give fp16");
  return x.to(result);
}

at::Tensor wide_mm(const at::Tensor& a, const at::Tensor& b, at::ScalarType result) {
  return widened(a, b, result).mm(widened(b, a, result));
}

at::Tensor wide_bmm(const at::Tensor& a, const at::Tensor& b, at::ScalarType result) {
  return widened(a, b, result).bmm(widened(b, a, result));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("mm.dtype", wide_mm);
  m.impl("bmm.dtype", wide_bmm);
}

}  // namespace keel::stand_in

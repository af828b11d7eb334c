// One matrix product, by the fastest route that the device has: cuBLAS on a GPU; on the CPU, oneDNN for bf16 and for
// large fp32 products on AMD's processors, and otherwise LibTorch's BLAS.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace keel::ops {

/// The library that multiplies fp32 matrices on the CPU. The fastest follows from the processor and the operands'
/// layout, never from a timing, so that a rerun gives the same bits.
enum class Fp32Route : std::uint8_t { kFastest, kOneDnn };

/// Whether this LibTorch has that route.
bool has_one_dnn();

/// a b + bias, for two matrices or two stacks of them, of one type and with any strides. The result may be transposed
/// in memory if `a` is. Not for use under autograd or autocast.
at::Tensor matrix_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {},
                          Fp32Route route = Fp32Route::kFastest);

/// An fp32 matrix or stack on the CPU, with dense rows. A transposed one is copied faster than LibTorch would.
at::Tensor by_rows(const at::Tensor& x);

/// a^T b, for a [rows, M] and b [rows, N] or for two stacks of them, of one type, as the gradient of a weight is. On a
/// GPU, 16-bit operands give an fp32 result, and no partial sum is rounded to their type. Not for use under autograd or
/// autocast.
at::Tensor product_over_rows(const at::Tensor& a, const at::Tensor& b);

/// The sum of the rows of x [rows, C], likewise. On the CPU too, bf16 gives an fp32 result.
at::Tensor sum_over_rows(const at::Tensor& x);

/// True for a CPU without bf16 products, where LibTorch's own stand-in is over ten times slower than fp32. Keel then
/// rounds inputs and results to bf16 and multiplies in fp32, which gives the same precision.
bool emulates_bf16(c10::Device device);

}  // namespace keel::ops

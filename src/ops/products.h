// The matrix products of all models, in autocast's type, by a route that suits the device.
#pragma once

#include <ATen/core/Tensor.h>

namespace keel::ops {

/// x W^T + bias, with `weight` [out, in].
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});

/// x W + bias, with `matrix` [in, out].
inline at::Tensor matmul(const at::Tensor& x, const at::Tensor& matrix, const at::Tensor& bias = {}) {
  return linear(x, matrix.t(), bias);
}

/// softmax(q k^T / sqrt(N)) v, with all three [B, H, T, N].
at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v);

/// True for a CPU without bf16 products, where LibTorch's own stand-in is over ten times slower than fp32. The
/// functions above then round their inputs and results to bf16 and multiply in fp32, which gives the same precision.
bool emulates_bf16(c10::Device device);

}  // namespace keel::ops

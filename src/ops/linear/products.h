// The matrix products of all models, in autocast's type. Weights get their gradients in their own type.
#pragma once

#include "ops/linear/matrix_product.h"
#include "ops/tensors.h"

namespace keel::ops {

/// x W^T + bias, with `weight` [out, in].
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});

/// x W^T, for a layer before a ReLU. Backward skips the zeros of its gradient, where `suits_sparse_product` holds.
at::Tensor linear_before_relu(const at::Tensor& x, const at::Tensor& weight);

/// relu(x)^2 W^T, which likewise skips the zeros in both passes, and then never stores relu(x)^2.
at::Tensor squared_relu_linear(const at::Tensor& x, const at::Tensor& weight);

/// x W^T for each of the weights [out, in], as one product. The results are views of one tensor.
Tensors joined_linear(const at::Tensor& x, const Tensors& weights);

/// x W^T, for a `weight` whose rows are that many blocks of one low rank. On a GPU, zeros follow each block of the
/// result up to a multiple of 16 bytes, which the fast kernels of cuBLAS need: in bf16, a rank of 28 becomes 32.
at::Tensor linear_in_blocks(const at::Tensor& x, const at::Tensor& weight, std::int64_t blocks);

/// x[i] W_i for x [K, ..., rank]. `matrices` are K of [rank, out], or one of [K, rank, out], for which x may have
/// the padding of `linear_in_blocks`. The rank should be small: a layer that runs again for backward repeats these
/// products, rather than keep their results.
at::Tensor stacked_matmul(const at::Tensor& x, const Tensors& matrices);

/// Attention's products: a[i] b[i], for two stacks of activations that have one type.
at::Tensor paired_matmul(const at::Tensor& a, const at::Tensor& b);

/// Whether attention over that many tokens keeps its T x T weights for backward.
bool attention_keeps_weights(c10::Device device, c10::ScalarType type, std::int64_t tokens, std::int64_t head_size);

/// Whether Keel's own CPU kernel takes it, which keeps those weights but needs no room for their gradients.
bool has_attention_kernel(c10::Device device, c10::ScalarType type, std::int64_t tokens, std::int64_t head_size);

/// softmax(q k^T / sqrt(N)) v, with all three [B, H, T, N].
at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v);

/// The same, for `qkv` [B, T, 3, H, N].
at::Tensor attention(const at::Tensor& qkv);

}  // namespace keel::ops

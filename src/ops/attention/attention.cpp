// Attention, by one of LibTorch's fused kernels or by two plain products.
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/record_function.h>

#include <cmath>

#include "ops/attention/backend.h"
#include "ops/linear/products.h"
#include "ops/registry.h"

namespace keel::ops {
namespace {

using at::Tensor;

Tensor by_two_products(const Tensor& q, const Tensor& k, const Tensor& v) {
  const Tensor scaled = q.flatten(0, 1).mul(1 / std::sqrt(q.size(-1)));
  const Tensor weights = paired_matmul(scaled, k.flatten(0, 1).mT()).softmax(-1).type_as(v);
  return paired_matmul(weights, v.flatten(0, 1)).unflatten(0, {q.size(0), q.size(1)});
}

/// On a GPU, plain products take the queries of the class tokens alone. The check before first use does not cover that
/// shape, and cuDNN has got the backward pass of a single query wrong.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v) {
  constexpr std::int64_t kMostClassTokens = 2;
  if (attention_keeps_weights(q.device(), q.scalar_type(), k.size(-2), q.size(-1)) ||
      (!q.is_cpu() && q.size(-2) <= kMostClassTokens)) {
    return by_two_products(q, k, v);
  }
  if (!q.is_cpu() && attention_backend(q, k, v) == at::SDPBackend::math) {
    warn_of_no_kernel(find_operator("attention"), q.device(), q.size(-1));  // LibTorch says nothing
  }
  return at::scaled_dot_product_attention(q, k, v);
}

}  // namespace

// On the CPU, two plain products beat LibTorch's fused kernel. What they keep is little only at the usual image sizes.
bool attention_keeps_weights(c10::Device device, c10::ScalarType type, std::int64_t tokens, std::int64_t head_size) {
  if (!device.is_cpu()) return find_operator("attention").falls_back(device, head_size);
  constexpr std::int64_t kMostTokens = 320;
  return tokens <= kMostTokens && (type == at::kFloat || (type == at::kBFloat16 && !emulates_bf16(device)));
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v) {
  RECORD_USER_SCOPE("attention");
  const auto rounded = [](const Tensor& x) { return x.to(product_type(x)); };
  if (product_type(q) != at::kBFloat16 || !emulates_bf16(q.device())) return attend(rounded(q), rounded(k), rounded(v));
  const auto wide = [&](const Tensor& x) { return rounded(x).to(at::kFloat); };
  const Tensor wide_q = wide(q), wide_k = wide(k), wide_v = wide(v);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return at::scaled_dot_product_attention(wide_q, wide_k, wide_v).to(at::kBFloat16);
}

}  // namespace keel::ops

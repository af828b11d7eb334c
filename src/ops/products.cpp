#include "ops/products.h"

#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>
#include <mutex>

#include "core/log.h"
#include "ops/autocast.h"

namespace keel::ops {
namespace {

using at::Tensor;

Tensor rounded(const Tensor& x) { return x.defined() ? autocast(x) : x; }
Tensor widened(const Tensor& x) { return x.defined() ? x.to(at::kFloat) : x; }

/// LibTorch chooses among its fused GPU kernels, and says nothing when none fits.
void warn_if_unfused(const Tensor& q, const Tensor& k, const Tensor& v) {
  static std::once_flag warned;
  if (at::_fused_sdp_choice(q, k, v) != static_cast<std::int64_t>(at::SDPBackend::math)) return;
  std::call_once(warned, [&] {
    log::warn(
        "no fused attention kernel takes heads of {} on {}, so attention is slower and needs more memory; "
        "model.head_size=64 has one",
        q.size(-1), q.device().str());
  });
}

/// On the CPU in bf16, two plain products beat LibTorch's fused kernel. They keep T x T weights for backward, which is
/// little only at the usual image sizes. On a GPU they take a single query, whose backward pass cuDNN has got wrong.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v) {
  constexpr std::int64_t kMostTokensUnfused = 320;
  if (q.is_cpu() ? q.scalar_type() == at::kBFloat16 && k.size(-2) <= kMostTokensUnfused : q.size(-2) == 1) {
    return q.mul(1 / std::sqrt(q.size(-1))).matmul(k.mT()).softmax(-1).matmul(v);
  }
  if (!q.is_cpu()) warn_if_unfused(q, k, v);
  return at::scaled_dot_product_attention(q, k, v);
}

Tensor route(const auto& product, const Tensor& a, const Tensor& b, const Tensor& c) {
  const Tensor x = rounded(a), y = rounded(b), z = rounded(c);
  if (x.scalar_type() != at::kBFloat16 || !emulates_bf16(x.device())) return product(x, y, z);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return product(widened(x), widened(y), widened(z)).to(at::kBFloat16);
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return route([](const auto&... operands) { return at::linear(operands...); }, x, weight, bias);
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v) { return route(attend, q, k, v); }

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

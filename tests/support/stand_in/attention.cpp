// What stands for LibTorch's fused attention kernels: its choice among them, and the faults that a test asks for.
#include <ATen/ATen.h>
#include <ATen/SDPBackend.h>
#include <torch/library.h>

#include <cmath>
#include <csignal>
#include <map>

#include "support/stand_in/stand_in.h"

namespace keel::stand_in {
namespace {

/// As on CUDA, cuDNN comes first on sm_90 and sm_100, and on other cards after the plain maths, which takes anything.
at::SDPBackend attention_backend(const at::Tensor& q, const at::Tensor& v) {
  const at::Context& context = at::globalContext();
  const int architecture = options().value("architecture", 90);
  const bool is_narrow = c10::isReducedFloatingType(q.scalar_type());
  if (q.size(-1) % 8 != 0 || v.size(-1) % 8 != 0) return at::SDPBackend::math;
  if (context.userEnabledCuDNNSDP() && is_narrow && (architecture == 90 || architecture == 100)) {
    return at::SDPBackend::cudnn_attention;
  }
  if (context.userEnabledFlashSDP() && is_narrow && architecture >= 80) return at::SDPBackend::flash_attention;
  return context.userEnabledMemEfficientSDP() ? at::SDPBackend::efficient_attention : at::SDPBackend::math;
}

std::int64_t choose_attention(const at::Tensor& q, const at::Tensor& /*k*/, const at::Tensor& v,
                              const std::optional<at::Tensor>& /*mask*/, double /*dropout*/, bool /*is_causal*/,
                              std::optional<double> /*scale*/, bool /*has_groups*/) {
  return static_cast<std::int64_t>(attention_backend(q, v));
}

/// Options such as "cudnn": "crash" give a fault to "cudnn", "flash" or "efficient"; with "at_tokens", at that length
/// alone.
std::string attention_fault(const at::Tensor& q, const at::Tensor& v) {
  static const std::map<at::SDPBackend, std::string> kOptions{{at::SDPBackend::cudnn_attention, "cudnn"},
                                                              {at::SDPBackend::flash_attention, "flash"},
                                                              {at::SDPBackend::efficient_attention, "efficient"}};
  const auto option = kOptions.find(attention_backend(q, v));
  if (option == kOptions.end() || options().value("at_tokens", v.size(-2)) != v.size(-2)) return "";
  return options().value(option->second, "");
}

/// The same values, whose gradient is multiplied by `factor` on its way back.
at::Tensor with_gradient_times(const at::Tensor& x, const at::Tensor& factor) {
  at::Tensor same = x.alias();
  if (same.requires_grad()) {
    same.register_hook([factor](const at::Tensor& grad) { return grad.mul(factor).type_as(grad); });
  }
  return same;
}

at::Tensor attend(const at::Tensor& query, const at::Tensor& k, const at::Tensor& v,
                  const std::optional<at::Tensor>& mask, double dropout, bool is_causal, std::optional<double> scale,
                  bool has_groups) {
  const std::string fault = attention_fault(query, v);
  if (fault == "crash") std::raise(SIGSEGV);
  TORCH_CHECK(fault != "refused", "no execution plans support the graph");
  at::Tensor q = query;
  if (fault == "wrong gradient") q = with_gradient_times(q, q.new_full({}, 1.1));
  if (fault == "NaN in a partial tile" && k.size(-2) % 128 != 0) q = with_gradient_times(q, q.new_full({}, NAN));
  if (fault == "NaN at low scores") {
    const at::Tensor best = q.detach().matmul(k.detach().mT()).amax(-1, /*keepdim=*/true).div(std::sqrt(q.size(-1)));
    q = with_gradient_times(q, at::ones_like(best).masked_fill(best.lt(-89), NAN));
  }
  const at::Tensor y = std::get<0>(
      at::_scaled_dot_product_attention_math(q, k, v, mask, dropout, is_causal, std::nullopt, scale, has_groups));
  return fault == "wrong in evaluation" && !y.requires_grad() ? y.neg() : y;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_fused_sdp_choice", choose_attention);
  m.impl("scaled_dot_product_attention", attend);
}

// It is made of operators that have their own gradients.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { m.impl("scaled_dot_product_attention", attend); }

}  // namespace keel::stand_in

// The one use of LibTorch's private choice among its attention kernels.
#pragma once

#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice.h>

namespace keel::ops {

/// The kernel that scaled_dot_product_attention would take.
inline at::SDPBackend attention_backend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
  return static_cast<at::SDPBackend>(at::_fused_sdp_choice(q, k, v));
}

}  // namespace keel::ops

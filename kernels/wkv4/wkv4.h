// Bidirectional WKV4. Each channel of each image is a softmax average over all tokens:
//   y_t = sum_s exp(e[t, s]) v_s / sum_s exp(e[t, s]),    e[t, s] = k_s - (|t - s| - 1) w,    e[t, t] = k_t + u
// Reads     k, v (and grad_y): [B, T, C], contiguous, of one element type, with C = H * N. Any T >= 1 and any C; keys
//           of any size. w, u: [C], in the type of the kernel's sums, and of either sign.
// Writes    y, or the gradients, in the same shapes and types, except that those of w and u are [B, C]: the caller sums
//           them over the batch. Nothing accumulates, and nothing passes from forward to backward.
#pragma once

#include "kernels/sequence.h"

namespace keel::kernels {

template <class Pointer>
struct Wkv4Operands {
  Pointer k, v, w, u;
};
using Wkv4Inputs = Wkv4Operands<const void*>;
using Wkv4Gradients = Wkv4Operands<void*>;

/// The ranges of the host kernels count strips: so many adjacent channels of one image, or the image's last few.
inline constexpr std::int64_t kWkv4Strip = 16;

constexpr std::int64_t wkv4_strips_per_image(const Sequences& shape) {
  return ((shape.heads * shape.head_size) + kWkv4Strip - 1) / kWkv4Strip;
}

/// A scan in each direction with a running maximum, in double precision. Takes kFloat64.
namespace reference {
void wkv4_forward(const Sequences& shape, Range strips, const Wkv4Inputs& in, void* y);
void wkv4_backward(const Sequences& shape, Range strips, const Wkv4Inputs& in, const void* grad_y,
                   const Wkv4Gradients& grad);
}  // namespace reference

/// Vectorised across channels. Takes kFloat32 or kBFloat16.
/// Numerics  fp32 sums. A strip's bits do not depend on the range that it is in. The tests bound the largest error,
///           over the reference's largest value, by 1e-5 in fp32 and 4e-3 in bf16. The rounding of sums that hardly
///           decay grows with T, so for thousands of tokens the bound is 3e-5. Where one distant token decides
///           every y, the gradient of w is a small difference of large terms, and the bound is 1e-4.
/// Cost      one exponential per value in each pass if the whole strip has |w| <= 1 and |w| T + |u| <= 48. Any other
///           strip takes 5 forward and 9 backward.
namespace cpu {
void wkv4_forward(const Sequences& shape, Range strips, const Wkv4Inputs& in, void* y);
void wkv4_backward(const Sequences& shape, Range strips, const Wkv4Inputs& in, const void* grad_y,
                   const Wkv4Gradients& grad);
}  // namespace cpu

}  // namespace keel::kernels

// Bidirectional WKV6. Per sequence, with N x N states (value by key) that start at zero, and d = exp(-exp(w)):
//   F_{t+1} = F_t diag(d_t) + v_t k_t^T,    R_{t-1} = R_t diag(d_t) + v_t k_t^T,
//   y_t = (F_t + R_t) r_t + (sum_j r_t[j] u[j] k_t[j]) v_t
// Reads     r, k, v, w (and grad_y): [B, T, H, N], contiguous, of one element type. Any T >= 1; w is unbounded.
//           u: [H, N], in the type of the kernel's sums.
// Writes    y, or the gradients, in the same shapes and types, except that u's is [B, H, N]: the caller sums it over
//           the batch. Nothing accumulates, and nothing passes from forward to backward.
#pragma once

#include "kernels/sequence.h"

namespace keel::kernels {

template <class Pointer>
struct Wkv6Operands {
  Pointer r, k, v, w, u;
};
using Wkv6Inputs = Wkv6Operands<const void*>;
using Wkv6Gradients = Wkv6Operands<void*>;

/// The recurrence as written, in double precision. Takes kFloat64 and any N.
namespace reference {
void wkv6_forward(const Sequences& shape, Range range, const Wkv6Inputs& in, void* y);
void wkv6_backward(const Sequences& shape, Range range, const Wkv6Inputs& in, const void* grad_y,
                   const Wkv6Gradients& grad);
}  // namespace reference

/// Vectorised. Takes kFloat32 or kBFloat16, and N = 32 or 64.
/// Numerics  fp32 state and sums. A sequence's bits do not depend on the range that it is in. The tests bound
///           the largest error, over the reference's largest value, by 1e-5 in fp32 and 4e-3 in bf16.
/// Cost      per token, 10 N^2 operations forward and 30 N^2 backward; backward uses about 52 N + N^2 / 2 bytes of
///           scratch per token of one sequence, and 8 N^2 more for each token that has a w above zero.
namespace cpu {
void wkv6_forward(const Sequences& shape, Range range, const Wkv6Inputs& in, void* y);
void wkv6_backward(const Sequences& shape, Range range, const Wkv6Inputs& in, const void* grad_y,
                   const Wkv6Gradients& grad);
}  // namespace cpu

}  // namespace keel::kernels

// WKV7. Per sequence, with an N x N state S (value by key) that starts at zero, and d = exp(-exp(w)):
//   z_t = S_{t-1} a_t,    S_t = S_{t-1} diag(d_t) + z_t b_t^T + v_t k_t^T,    y_t = S_t r_t
// Reads     r, w, k, v, a, b (and grad_y): [B, T, H, N], contiguous, of one element type. Any T >= 1.
// Writes    y, or the six gradients, in the same shape and type. Nothing accumulates. No state is saved:
//           backward rebuilds the states forwards, and never divides by a decay.
#pragma once

#include "kernels/sequence.h"

namespace keel::kernels {

template <class Pointer>
struct Wkv7Operands {
  Pointer r, w, k, v, a, b;
};
using Wkv7Inputs = Wkv7Operands<const void*>;
using Wkv7Gradients = Wkv7Operands<void*>;

/// The recurrence as written, in double precision. Takes kFloat64 and any N.
namespace reference {
void wkv7_forward(const Sequences& shape, Range range, const Wkv7Inputs& in, void* y);
void wkv7_backward(const Sequences& shape, Range range, const Wkv7Inputs& in, const void* grad_y,
                   const Wkv7Gradients& grad);
}  // namespace reference

/// Vectorised. Takes kFloat32 or kBFloat16, and N = 32 or 64.
/// Saves     `all_z`, from forward to backward: fp32 [B * H, T, N] in the scan's order, 64-byte aligned. It spares
///           backward one pass of four.
/// Numerics  fp32 state and sums. A sequence's bits do not depend on the range that it is in. The tests bound
///           the largest error, over the reference's largest value, by 1e-5 in fp32 and 4e-3 in bf16.
/// Cost      per token, 9 N^2 operations forward and 27 N^2 backward; backward uses about 48 N + N^2 / 4 bytes of
///           scratch per token of one sequence.
namespace cpu {
void wkv7_forward(const Sequences& shape, Range range, const Wkv7Inputs& in, void* y, float* all_z);
void wkv7_backward(const Sequences& shape, Range range, const Wkv7Inputs& in, const float* all_z, const void* grad_y,
                   const Wkv7Gradients& grad);
}  // namespace cpu

}  // namespace keel::kernels

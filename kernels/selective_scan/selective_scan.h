// The selective scan in G directions, with the projection of its step and the sum over the directions.
// Per image, direction and channel, with a state h of N numbers that starts at zero, and x_t = (rho_t, B_t, C_t):
//   delta_t = softplus(<rho_t, dt_weight> + dt_bias),    h_t = exp(delta_t a) h_{t-1} + delta_t u_t B_t,
//   y_t += <C_t, h_t> + d u_t
// Sizes     E is `heads`, N `head_size`, G `directions` and R `rank`. Each may be any number from 1, and so may T.
// Reads     u: [B, T, E] and x: [B, T, G, R + 2 N], of one element type, in the order of the grid.
//           dt_weight: [G, R, E], dt_bias: [G, E], a: [G, N, E], d: [G, E] and grad_y: [B, T, E], in the type of the
//           kernel's sums. a must not be positive. No kernel divides by a decay, which may therefore be zero.
// Writes    y: [B, T, E], in the type of the sums; or the gradients, in the shapes and types of the inputs, except that
//           each parameter's has a leading B, over which the caller sums. Nothing accumulates.
#pragma once

#include "kernels/sequence.h"

namespace keel::kernels {

template <class Pointer>
struct SelectiveOperands {
  Pointer u, x, dt_weight, dt_bias, a, d;
};
using SelectiveInputs = SelectiveOperands<const void*>;
using SelectiveGradients = SelectiveOperands<void*>;

/// R + 2 N, the last dimension of x.
constexpr std::int64_t x_width(const Sequences& shape) { return shape.rank + (2 * shape.head_size); }

/// The shape with the order of one direction. Direction 0 has the shape's own, 1 crosses it, and 2 and 3 reverse those.
constexpr Sequences in_direction(Sequences shape, std::int64_t direction) {
  if (direction % 2 == 1) shape.columns = shape.cross_columns;
  if (direction % 4 >= 2) shape.reversed = !shape.reversed;
  return shape;
}

/// The recurrence as written, in double precision. Takes kFloat64, and a range of images.
namespace reference {
void selective_scan_forward(const Sequences& shape, Range images, const SelectiveInputs& in, void* y);
void selective_scan_backward(const Sequences& shape, Range images, const SelectiveInputs& in, const void* grad_y,
                             const SelectiveGradients& grad);
}  // namespace reference

/// Vectorised across the channels. Takes kFloat32, and a range of the B * `selective_parts` parts of the batch.
/// Writes    the gradient of x as [B, parts, T, G, R + 2 N], which the caller sums over the parts.
/// Saves     `states`, which has room for B * `selective_states` values: h before every 16th token. If it is null,
///           backward scans forwards once more to find them.
/// Numerics  The bits do not depend on the ranges. The tests bound the largest error, over the reference's largest
///           value, by 1e-5.
/// Cost      per token, direction and channel, R multiply-adds and N + 1 exponentials forward; backward has 3 R and the
///           same exponentials.
namespace cpu {

/// The channels of an image are split into this many parts, which threads can share.
constexpr std::int64_t selective_parts(const Sequences& shape) { return (shape.heads + 127) / 128; }

inline constexpr std::int64_t kSelectiveSteps = 16;

constexpr std::int64_t selective_states(const Sequences& shape) {
  return shape.directions * ((shape.tokens + kSelectiveSteps - 1) / kSelectiveSteps) * shape.head_size * shape.heads;
}

void selective_scan_forward(const Sequences& shape, Range parts, const SelectiveInputs& in, float* y, float* states);
void selective_scan_backward(const Sequences& shape, Range parts, const SelectiveInputs& in, const float* states,
                             const float* grad_y, const SelectiveGradients& grad);

}  // namespace cpu

}  // namespace keel::kernels

#include <vector>

#include "kernels/reference_math.h"
#include "kernels/wkv7/wkv7.h"

namespace keel::kernels::reference {
namespace {

void advance(Matrix& state, const Wkv7Inputs& in, Slot token) {
  const Vector z = state.times(token.read(in.a));
  state.decay(decay_of(token.read(in.w)));
  state.add_outer(z, token.read(in.b));
  state.add_outer(token.read(in.v), token.read(in.k));
}

}  // namespace

void wkv7_forward(const Sequences& shape, Range range, const Wkv7Inputs& in, void* y) {
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) {
    Matrix state(shape.head_size);
    for (std::int64_t t = 0; t < shape.tokens; ++t) {
      const Slot token = token_slot(shape, sequence, t);
      advance(state, in, token);
      token.write(y, state.times(token.read(in.r)));
    }
  }
}

void wkv7_backward(const Sequences& shape, Range range, const Wkv7Inputs& in, const void* grad_y,
                   const Wkv7Gradients& grad) {
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) {
    std::vector<Matrix> states{Matrix(shape.head_size)};
    for (std::int64_t t = 0; t < shape.tokens; ++t) {
      states.push_back(states.back());
      advance(states.back(), in, token_slot(shape, sequence, t));
    }

    Matrix g(shape.head_size);
    for (std::int64_t t = shape.tokens - 1; t >= 0; --t) {
      const Slot token = token_slot(shape, sequence, t);
      const Matrix& before = states[t];
      g.add_outer(token.read(grad_y), token.read(in.r));
      const Vector grad_z = g.times(token.read(in.b));
      token.write(grad.r, states[t + 1].transposed_times(token.read(grad_y)));
      token.write(grad.w, decay_slope(token.read(in.w)) * g.column_dots(before));
      token.write(grad.k, g.transposed_times(token.read(in.v)));
      token.write(grad.v, g.times(token.read(in.k)));
      token.write(grad.a, before.transposed_times(grad_z));
      token.write(grad.b, g.transposed_times(before.times(token.read(in.a))));
      g.decay(decay_of(token.read(in.w)));
      g.add_outer(grad_z, token.read(in.a));
    }
  }
}

}  // namespace keel::kernels::reference

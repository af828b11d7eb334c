#include <vector>

#include "kernels/reference_math.h"
#include "kernels/wkv6/wkv6.h"

namespace keel::kernels::reference {
namespace {

Sequences opposite(Sequences shape) {
  shape.reversed = !shape.reversed;
  return shape;
}

Vector bonus_of(const Sequences& shape, std::int64_t sequence, const Wkv6Inputs& in) {
  return Slot{.offset = sequence % shape.heads * shape.head_size, .size = shape.head_size}.read(in.u);
}

void advance(Matrix& state, const Wkv6Inputs& in, Slot token) {
  state.decay(decay_of(token.read(in.w)));
  state.add_outer(token.read(in.v), token.read(in.k));
}

void add_direction(const Sequences& shape, std::int64_t sequence, const Wkv6Inputs& in, void* y) {
  Matrix state(shape.head_size);
  for (std::int64_t t = 0; t < shape.tokens; ++t) {
    const Slot token = token_slot(shape, sequence, t);
    token.add(y, state.times(token.read(in.r)));
    advance(state, in, token);
  }
}

void add_direction_gradients(const Sequences& shape, std::int64_t sequence, const Wkv6Inputs& in, const void* grad_y,
                             const Wkv6Gradients& grad) {
  std::vector<Matrix> states{Matrix(shape.head_size)};
  for (std::int64_t t = 0; t + 1 < shape.tokens; ++t) {
    states.push_back(states.back());
    advance(states.back(), in, token_slot(shape, sequence, t));
  }

  Matrix g(shape.head_size);
  for (std::int64_t t = shape.tokens - 1; t >= 0; --t) {
    const Slot token = token_slot(shape, sequence, t);
    token.add(grad.r, states[t].transposed_times(token.read(grad_y)));
    token.add(grad.k, g.transposed_times(token.read(in.v)));
    token.add(grad.v, g.times(token.read(in.k)));
    token.add(grad.w, decay_slope(token.read(in.w)) * g.column_dots(states[t]));
    g.decay(decay_of(token.read(in.w)));
    g.add_outer(token.read(grad_y), token.read(in.r));
  }
}

}  // namespace

void wkv6_forward(const Sequences& shape, Range range, const Wkv6Inputs& in, void* y) {
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) {
    const Vector u = bonus_of(shape, sequence, in);
    for (std::int64_t t = 0; t < shape.tokens; ++t) {
      const Slot token = token_slot(shape, sequence, t);
      token.write(y, Vector(token.read(in.r) * u * token.read(in.k)).sum() * token.read(in.v));
    }
    add_direction(shape, sequence, in, y);
    add_direction(opposite(shape), sequence, in, y);
  }
}

void wkv6_backward(const Sequences& shape, Range range, const Wkv6Inputs& in, const void* grad_y,
                   const Wkv6Gradients& grad) {
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) {
    const Vector u = bonus_of(shape, sequence, in);
    Vector grad_u(u.size());
    for (std::int64_t t = 0; t < shape.tokens; ++t) {
      const Slot token = token_slot(shape, sequence, t);
      const Vector r = token.read(in.r);
      const Vector k = token.read(in.k);
      const double c = Vector(token.read(grad_y) * token.read(in.v)).sum();
      token.write(grad.r, c * u * k);
      token.write(grad.k, c * u * r);
      token.write(grad.v, Vector(r * u * k).sum() * token.read(grad_y));
      token.write(grad.w, Vector(u.size()));
      grad_u += c * r * k;
    }
    Slot{.offset = sequence * shape.head_size, .size = shape.head_size}.write(grad.u, grad_u);
    add_direction_gradients(shape, sequence, in, grad_y, grad);
    add_direction_gradients(opposite(shape), sequence, in, grad_y, grad);
  }
}

}  // namespace keel::kernels::reference

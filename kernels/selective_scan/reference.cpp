#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "kernels/reference_math.h"
#include "kernels/selective_scan/selective_scan.h"

namespace keel::kernels::reference {
namespace {

/// One channel of one image in one direction, after its forward pass.
struct ChannelScan {
  struct Step {
    /// The offset of u, and the places of the three parts of x.
    std::int64_t at;
    Slot rho, b, c;
    double u, slope, delta;
    /// The state before and after the token.
    Vector before, after;
  };

  ChannelScan(const Sequences& shape, const SelectiveInputs& in, std::int64_t image, std::int64_t direction,
              std::int64_t channel)
      : shape(shape), direction(direction), channel(channel) {
    dt_weight = read(in.dt_weight, shape.rank);
    a = read(in.a, shape.head_size);
    d = read(in.d, 1)[0];
    const double dt_bias = read(in.dt_bias, 1)[0];
    Vector h(shape.head_size);
    for (std::int64_t step = 0; step < shape.tokens; ++step) {
      const std::int64_t token = (image * shape.tokens) + in_direction(shape, direction).token(step);
      const std::int64_t at = (token * shape.heads) + channel;
      const Slot rho{((token * shape.directions) + direction) * x_width(shape), shape.rank};
      const Slot b{rho.offset + rho.size, shape.head_size}, c{b.offset + b.size, b.size};
      const double u = static_cast<const double*>(in.u)[at], s = (rho.read(in.x) * dt_weight).sum() + dt_bias;
      const double delta = std::max(s, 0.0) + std::log1p(std::exp(-std::abs(s)));
      const Vector next = (std::exp(delta * a) * h) + (delta * u * b.read(in.x));
      steps.push_back({at, rho, b, c, u, 1 / (1 + std::exp(-s)), delta, std::exchange(h, next), next});
    }
  }

  /// The offset of this channel's value in row `row` of a parameter [G, rows, E], or of its gradient for that image.
  [[nodiscard]] std::int64_t offset(std::int64_t image, std::int64_t rows, std::int64_t row) const {
    return (((((image * shape.directions) + direction) * rows) + row) * shape.heads) + channel;
  }
  [[nodiscard]] Vector read(const void* parameter, std::int64_t rows) const {
    Vector values(rows);
    for (std::int64_t i = 0; i < rows; ++i) values[i] = static_cast<const double*>(parameter)[offset(0, rows, i)];
    return values;
  }
  void write(void* gradient, std::int64_t image, const Vector& values) const {
    const auto rows = static_cast<std::int64_t>(values.size());
    for (std::int64_t i = 0; i < rows; ++i) static_cast<double*>(gradient)[offset(image, rows, i)] = values[i];
  }

  Sequences shape;
  std::int64_t direction, channel;
  Vector dt_weight, a;
  double d = 0;
  std::vector<Step> steps;
};

void clear_images(void* tensor, Range images, std::int64_t values_per_image) {
  std::fill_n(static_cast<double*>(tensor) + (images.begin * values_per_image),
              (images.end - images.begin) * values_per_image, 0.0);
}

void for_each_channel(const Sequences& shape, Range images, const SelectiveInputs& in, const auto& visit) {
  for (std::int64_t image = images.begin; image < images.end; ++image) {
    for (std::int64_t direction = 0; direction < shape.directions; ++direction) {
      for (std::int64_t channel = 0; channel < shape.heads; ++channel) {
        visit(ChannelScan(shape, in, image, direction, channel), image);
      }
    }
  }
}

}  // namespace

void selective_scan_forward(const Sequences& shape, Range images, const SelectiveInputs& in, void* y) {
  clear_images(y, images, shape.tokens * shape.heads);
  for_each_channel(shape, images, in, [&](const ChannelScan& scan, std::int64_t /*image*/) {
    for (const ChannelScan::Step& t : scan.steps) {
      static_cast<double*>(y)[t.at] += (t.c.read(in.x) * t.after).sum() + (scan.d * t.u);
    }
  });
}

void selective_scan_backward(const Sequences& shape, Range images, const SelectiveInputs& in, const void* grad_y,
                             const SelectiveGradients& grad) {
  clear_images(grad.u, images, shape.tokens * shape.heads);
  clear_images(grad.x, images, shape.tokens * shape.directions * x_width(shape));
  for_each_channel(shape, images, in, [&](const ChannelScan& scan, std::int64_t image) {
    Vector g(shape.head_size), grad_dt_weight(shape.rank), grad_a(shape.head_size), grad_dt_bias(1), grad_d(1);
    for (auto t = scan.steps.rbegin(); t != scan.steps.rend(); ++t) {
      const double dy = static_cast<const double*>(grad_y)[t->at];
      g += dy * t->c.read(in.x);
      const Vector decay = std::exp(t->delta * scan.a), q = g * decay * t->before;
      const double grad_input = (g * t->b.read(in.x)).sum();
      const double grad_s = t->slope * ((q * scan.a).sum() + (t->u * grad_input));
      static_cast<double*>(grad.u)[t->at] += (scan.d * dy) + (t->delta * grad_input);
      t->rho.add(grad.x, grad_s * scan.dt_weight);
      t->b.add(grad.x, t->delta * t->u * g);
      t->c.add(grad.x, dy * t->after);
      grad_dt_weight += grad_s * t->rho.read(in.x);
      grad_dt_bias += grad_s;
      grad_a += t->delta * q;
      grad_d += dy * t->u;
      g *= decay;
    }
    scan.write(grad.dt_weight, image, grad_dt_weight);
    scan.write(grad.dt_bias, image, grad_dt_bias);
    scan.write(grad.a, image, grad_a);
    scan.write(grad.d, image, grad_d);
  });
}

}  // namespace keel::kernels::reference

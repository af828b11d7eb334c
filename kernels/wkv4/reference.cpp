// With P[t, s] the share of token s in y_t, and g the gradient of y:
//   grad v_s = sum_t g_t P[t, s],    grad e[t, s] = g_t P[t, s] (v_s - y_t)
// Sums over t are the forward scan again, with the keys -log sum_s exp(e[t, s]) and the values g and g y.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/wkv4/wkv4.h"

namespace keel::kernels::reference {
namespace {

struct Term {
  double key = 0, a = 0, b = 0;
};

/// Over some tokens, the sums of a and of b with the weights exp(key - distance w - top). `far` weighs by distance too.
struct Sums {
  void add(const Sums& other) {
    const double both = std::max(top, other.top), mine = std::exp(top - both), theirs = std::exp(other.top - both);
    *this = {both, (mine * a) + (theirs * other.a), (mine * b) + (theirs * other.b),
             (mine * far_a) + (theirs * other.far_a), (mine * far_b) + (theirs * other.far_b)};
  }

  double top = std::numeric_limits<double>::lowest();
  double a = 0, b = 0, far_a = 0, far_b = 0;
};

/// For each token, the sums over all the others. Its neighbours are at distance 0.
std::vector<Sums> sums_of_others(const std::vector<Term>& terms, double w) {
  std::vector<Sums> all(terms.size());
  for (const bool is_reversed : {false, true}) {
    Sums passed;
    for (std::size_t step = 0; step < terms.size(); ++step) {
      const std::size_t t = is_reversed ? terms.size() - 1 - step : step;
      all[t].add(passed);
      passed = {passed.top - w, passed.a, passed.b, passed.far_a + passed.a, passed.far_b + passed.b};
      passed.add({terms[t].key, terms[t].a, terms[t].b});
    }
  }
  return all;
}

double read(const void* tensor, std::int64_t at) { return static_cast<const double*>(tensor)[at]; }
void write(void* tensor, std::int64_t at, double value) { static_cast<double*>(tensor)[at] = value; }

/// The forward pass of one channel of one image.
struct Channel {
  Channel(const Sequences& shape, const Wkv4Inputs& in, std::int64_t image, std::int64_t channel)
      : w(read(in.w, channel)), u(read(in.u, channel)), index((image * shape.heads * shape.head_size) + channel) {
    for (std::int64_t t = 0; t < shape.tokens; ++t) {
      const std::int64_t at = offsets.emplace_back(shape.start(image * shape.heads) + shape.offset(t) + channel);
      tokens.push_back({read(in.k, at), read(in.v, at), 1});
    }
    const double largest = std::ranges::max(tokens, {}, &Term::key).key;
    for (Term& token : tokens) token.key -= largest;  // or a huge key would swallow the decay
    totals = sums_of_others(tokens, w);
    for (std::size_t t = 0; t < tokens.size(); ++t) totals[t].add({tokens[t].key + u, tokens[t].a, 1});
  }

  [[nodiscard]] double y(std::size_t t) const { return totals[t].a / totals[t].b; }

  double w, u;
  /// In a tensor [B, C].
  std::int64_t index;
  std::vector<std::int64_t> offsets;
  std::vector<Term> tokens;
  std::vector<Sums> totals;
};

void for_each_channel(const Sequences& shape, Range strips, const Wkv4Inputs& in, const auto& visit) {
  const std::int64_t per_image = wkv4_strips_per_image(shape);
  for (std::int64_t strip = strips.begin; strip < strips.end; ++strip) {
    const std::int64_t first = strip % per_image * kWkv4Strip;
    const std::int64_t end = std::min(first + kWkv4Strip, shape.heads * shape.head_size);
    for (std::int64_t channel = first; channel < end; ++channel) visit(Channel(shape, in, strip / per_image, channel));
  }
}

}  // namespace

void wkv4_forward(const Sequences& shape, Range strips, const Wkv4Inputs& in, void* y) {
  for_each_channel(shape, strips, in, [&](const Channel& x) {
    for (std::int64_t t = 0; t < shape.tokens; ++t) write(y, x.offsets[t], x.y(t));
  });
}

void wkv4_backward(const Sequences& shape, Range strips, const Wkv4Inputs& in, const void* grad_y,
                   const Wkv4Gradients& grad) {
  for_each_channel(shape, strips, in, [&](const Channel& x) {
    std::vector<Term> terms;
    for (std::int64_t t = 0; t < shape.tokens; ++t) {
      const double g = read(grad_y, x.offsets[t]) / x.totals[t].b;
      terms.push_back({-x.totals[t].top, g, g * x.y(t)});
    }
    const std::vector<Sums> others = sums_of_others(terms, x.w);
    double grad_w = 0, grad_u = 0;
    for (std::int64_t s = 0; s < shape.tokens; ++s) {
      const double k = x.tokens[s].key, v = x.tokens[s].a;
      const double weight = std::exp(k + others[s].top), self = terms[s].a * std::exp(k + x.u + terms[s].key);
      write(grad.v, x.offsets[s], (weight * others[s].a) + self);
      write(grad.k, x.offsets[s], (weight * ((v * others[s].a) - others[s].b)) + (self * (v - x.y(s))));
      grad_w -= weight * ((v * others[s].far_a) - others[s].far_b);
      grad_u += self * (v - x.y(s));
    }
    write(grad.w, x.index, grad_w);
    write(grad.u, x.index, grad_u);
  });
}

}  // namespace keel::kernels::reference

#include "nn/init.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linalg_qr.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>

namespace keel::nn::init {

at::Tensor constant(at::IntArrayRef shape, double value) { return at::full(shape, value, at::kFloat); }

at::Tensor uniform(at::IntArrayRef shape, double bound) { return at::empty(shape).uniform_(-bound, bound); }

at::Tensor by_fan_in(at::IntArrayRef shape, double gain) {
  return uniform(shape, gain / std::sqrt(c10::multiply_integers(shape.slice(1))));
}

at::Tensor normal(at::IntArrayRef shape, double deviation) { return at::empty(shape).normal_(0, deviation); }

at::Tensor orthogonal(at::IntArrayRef shape) {
  const at::Tensor gaussian = at::empty(shape, at::kDouble).normal_();
  const auto aspect = static_cast<double>(gaussian.size(-2)) / static_cast<double>(gaussian.size(-1));
  const auto [q, r] = at::linalg_qr(aspect < 1 ? gaussian.mT() : gaussian);
  const at::Tensor unbiased = q * r.diagonal(0, -2, -1).sign().unsqueeze(-2);  // QR alone favours some signs
  return (aspect < 1 ? unbiased.mT() : unbiased) * (0.1 * std::max(1.0, std::sqrt(aspect)));
}

Ramps::Ramps(std::int64_t width, std::int64_t layer, std::int64_t depth)
    : c(at::arange(width, at::kDouble).view({1, 1, width})),
      f(c / width),
      g(c / (width - 1)),
      rho(depth_fraction(layer, depth)),
      tau(1 - (static_cast<double>(layer) / static_cast<double>(depth))) {}

double depth_fraction(std::int64_t layer, std::int64_t depth) {
  return depth > 1 ? static_cast<double>(layer) / static_cast<double>(depth - 1) : 0;
}

}  // namespace keel::nn::init

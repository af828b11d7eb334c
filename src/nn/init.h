// Initial values. The random ones draw from LibTorch's default CPU generator.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace keel::nn::init {

/// The standard deviation of a ViT's initial matrices and positions.
inline constexpr double kVitDeviation = 0.02;

at::Tensor constant(at::IntArrayRef shape, double value);
/// In [-bound, bound].
at::Tensor uniform(at::IntArrayRef shape, double bound);
/// LibTorch's default for a weight [out, in...]: uniform within 1 / sqrt(fan-in), times `gain`.
at::Tensor by_fan_in(at::IntArrayRef shape, double gain = 1);
at::Tensor normal(at::IntArrayRef shape, double deviation);
/// A random orthogonal matrix in the last two dimensions, times 0.1 * max(1, sqrt(rows / columns)).
at::Tensor orthogonal(at::IntArrayRef shape);

/// The quantities by which RWKV's initial values vary over channels c and layers l.
struct Ramps {
  Ramps(std::int64_t width, std::int64_t layer, std::int64_t depth);

  at::Tensor c;  ///< [1, 1, C], fp64
  at::Tensor f;  ///< c / C
  at::Tensor g;  ///< c / (C - 1)
  double rho;    ///< l / (L - 1), and 0 for a single layer
  double tau;    ///< 1 - l / L
};

/// l / (L - 1), and 0 for a single layer.
double depth_fraction(std::int64_t layer, std::int64_t depth);

}  // namespace keel::nn::init

// Inputs for a WKV kernel, and what it should make of them. Needs no LibTorch.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/gpu.h"

namespace keel::card {

/// Inputs are named by their letters and "grad_y"; results are "y" and "grad_<letter>".
using Tensors = std::map<std::string, std::vector<double>>;

struct Draw {
  double low_w = -6;
  double high_w = -0.5;
  /// From 0 to 1: how much of each value is the same in all tokens of a sequence, as in a flat part of an image.
  double likeness = 0;
  std::uint64_t seed = 0;
};

struct Operands {
  /// Inputs as a model would make them, exact in bf16 and fp16.
  static Operands random(int version, const kernels::Sequences& shape, Draw draw = {});

  /// The inputs' names, in the operator's order.
  [[nodiscard]] std::string letters() const { return version == 6 ? "rkvwu" : "rwkvab"; }
  [[nodiscard]] Tensors reference() const;

  int version = 7;
  kernels::Sequences shape;
  Tensors inputs;
};

/// Adds up the consecutive parts of `size` values.
std::vector<double> sum_of_parts(const std::vector<double>& parts, std::size_t size);

enum class Norm : bool { kRms, kLargest };

struct Deviation {
  std::string tensor;
  double error = 0;
};

/// Of the tensors of `actual`, the one that is furthest from its namesake, relative to the size of that, or absolutely
/// where that is zero. A NaN is infinitely far.
Deviation worst_of(const Tensors& actual, const Tensors& expected, Norm norm = Norm::kRms);

/// 6 or 7, or 0 for the kernel of another scan, which only keel doctor checks.
inline int wkv_version(const kernels::ScanKernel& kernel) {
  return kernel.op == "wkv6" ? 6 : (kernel.op == "wkv7" ? 7 : 0);
}

}  // namespace keel::card

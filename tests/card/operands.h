// Inputs for a scan's kernel, and what it should make of them. Needs no LibTorch.
#pragma once

#include <string>
#include <vector>

#include "card/scans.h"

namespace keel::card {

struct Draw {
  double low_w = -6;
  double high_w = -0.5;
  /// From 0 to 1: how much of each value is the same in all tokens of a sequence, as in a flat part of an image.
  double likeness = 0;
  std::uint64_t seed = 0;
};

struct Operands {
  /// Inputs as a model would make them, exact in bf16 and fp16.
  static Operands random(const Scan& scan, kernels::Sequences shape, Draw draw = {});

  [[nodiscard]] Tensors reference() const;

  const Scan* scan = nullptr;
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

}  // namespace keel::card

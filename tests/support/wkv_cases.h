// The WKV operators behind one signature, so that a test covers them all.
#pragma once

#include <string>

#include "keel/grid.h"
#include "support/tensors.h"

namespace keel::test {

struct WkvCase {
  /// Inputs as a model would make them, with w in [low_w, high_w). `shape` is [B, T, H, N].
  /// WKV4 has the width H * N, and decays of both signs whatever the range.
  static WkvCase random(int version, at::IntArrayRef shape, double low_w = -6, double high_w = -0.5);

  /// The letters that name the inputs, in the operator's order.
  [[nodiscard]] std::string letters() const { return version == 4 ? "kvwu" : (version == 6 ? "rkvwu" : "rwkvab"); }
  /// "y" and "grad_<letter>", computed in that type.
  [[nodiscard]] NamedTensors run(at::ScalarType type, ScanOrder order = ScanOrder::kRows, Grid grid = {}) const;

  int version = 7;
  /// By letter, and "grad_y".
  NamedTensors inputs;
};

/// With the inputs strided, and with them off their alignment.
void expect_the_same_bits_in_any_layout(const WkvCase& plain);

/// Each tensor of `actual` is near its namesake.
testing::AssertionResult all_near(const NamedTensors& actual, const NamedTensors& expected, double tolerance);

}  // namespace keel::test

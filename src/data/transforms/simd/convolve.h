// The two passes of a resize, vectorised.
#pragma once

#include <cstdint>
#include <vector>

#include "data/image.h"

namespace keel::data {

/// Weights are fixed-point, and leave space in 32 bits for an 8-bit value and the bicubic filter's overshoot.
inline constexpr int kWeightBits = 22;

/// The weights of two neighbouring inputs, each (high << kLowBits) + low. Processors multiply and add pairs of 16-bit
/// numbers in one step, and two such steps give all the bits.
struct WeightPair {
  static constexpr int kLowBits = 11;

  std::array<std::int16_t, 2> high{};
  std::array<std::int16_t, 2> low{};
};

/// Along one axis, output i reads 2 * `pairs` inputs from begins[i]. Those beyond the image have no weight.
struct Taps {
  /// The first input that is read, from which `begins` count, and how many are read.
  std::int64_t origin = 0, inputs = 0;
  std::int64_t pairs = 0;
  /// They never decrease.
  std::vector<std::int64_t> begins;
  /// [outputs, pairs]
  std::vector<WeightPair> weights;
};

/// Filters just the inputs that are read: across, then down, rounding to 8 bits after each. `across` has even begins.
Image convolve(const Image& image, const Taps& across, const Taps& down);

}  // namespace keel::data

// The two passes of a resize.
#pragma once

#include <cstdint>
#include <vector>

#include "data/image.h"

namespace keel::data {

/// Weights are fixed-point, with room in 32 bits for an 8-bit value and the bicubic filter's overshoot.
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
  std::int64_t pairs = 0;
  /// They never decrease.
  std::vector<std::int64_t> begins;
  /// [outputs, pairs]
  std::vector<WeightPair> weights;
};

/// Filters across, then down, and rounds to 8 bits after each. The taps count from the corner of the box, of which
/// every row is filtered, and outside which nothing has weight. The begins of `across` must be even.
Image convolve(const Image& image, const Box& box, const Taps& across, const Taps& down);

}  // namespace keel::data

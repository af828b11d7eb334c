// Random erasing (Zhong et al., 2020). It is drawn on the host, so that every device gets the same noise.
#pragma once

#include <cstdint>
#include <vector>

#include "data/image.h"

namespace keel::data {

/// What replaces a part of the normalised image.
struct Erasure {
  Box box;
  /// [3, height, width] of the box.
  std::vector<float> values;

  bool operator==(const Erasure&) const = default;
};

/// A later box covers an earlier one.
std::vector<Box> erased_boxes(ImageSize image, const AugmentSettings& augment, std::uint64_t seed);

/// Those boxes, filled as augment.erase_mode says.
std::vector<Erasure> draw_erasures(ImageSize image, const AugmentSettings& augment, std::uint64_t seed);

/// The share of an image that is erased on average, at most.
double erased_share(const AugmentSettings& augment);

}  // namespace keel::data

// Random erasing (Zhong et al., 2020). It is drawn on the host, so that every device gets the same noise.
#pragma once

#include <vector>

#include "core/device.h"
#include "data/image.h"

namespace keel::data {

/// What replaces a part of the normalised image.
struct Erasure {
  Box box;
  /// [3, height, width] of the box.
  std::vector<float> values;
};

/// Draws a sample's boxes, filled as augment.erase_mode says. A later box covers an earlier one.
std::vector<Erasure> draw_erasures(ImageSize image, const AugmentSettings& augment, std::uint64_t seed);

/// The share of an image that is erased on average, at most.
double erased_share(const AugmentSettings& augment);

/// Applies each row's erasures to `images`, [rows, 3, height, width]. All their values reach the device in one copy.
void erase_batch(const at::Tensor& images, const std::vector<std::vector<Erasure>>& erasures, const CopyStream& stream);

/// Applies an image's erasures to its line `y`, whose channels lie `plane` floats apart.
void erase_line(const std::vector<Erasure>& erasures, std::int64_t y, float* line, std::int64_t plane);

}  // namespace keel::data

// Vectorised loops over pixels, for the flip, the photometric transforms (with Pillow's values), normalising and Mixup.
#pragma once

#include "data/image.h"

namespace keel::data {

/// Left becomes right.
Image mirrored(const Image& image);

/// 0.299 R + 0.587 G + 0.114 B, rounded, in all three channels.
Image greyed(const Image& image);

/// A 3 x 3 blur with weight 5 at the centre and 1 around it, rounded. The border is kept.
Image smoothed(const Image& image);

/// Sets each value x to base + factor (x - base), clipped and truncated. `base` has the image's size.
void blend_from(const Image& base, float factor, Image& image);

/// On a scale of 0 to 255.
struct Normalisation {
  std::array<float, 3> mean{};
  std::array<float, 3> deviation{};
};

/// (x - mean) / deviation of `width` interleaved pixels, into three rows that lie `plane` floats apart.
void normalise_row(const std::uint8_t* pixels, std::int64_t width, const Normalisation& by, float* out,
                   std::int64_t plane);

/// own += share * (other - own)
void blend_row(float* own, const float* other, std::int64_t width, float share);

}  // namespace keel::data

// Rows of an image as normalised fp32 planes.
#pragma once

#include <array>
#include <cstdint>

namespace keel::data {

/// On a scale of 0 to 255.
struct Normalisation {
  std::array<float, 3> mean;
  std::array<float, 3> deviation;
};

/// (x - mean) / deviation of `width` interleaved pixels, into three rows that lie `plane` floats apart.
void normalise_row(const std::uint8_t* pixels, std::int64_t width, const Normalisation& by, float* out,
                   std::int64_t plane);

/// own += share * (other - own)
void blend_row(float* own, const float* other, std::int64_t width, float share);

}  // namespace keel::data

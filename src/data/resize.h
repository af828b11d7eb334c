// Resizing that gives Pillow's pixels, on which published models were trained: separable, anti-aliased, and rounded to
// 8 bits after each pass. OpenCV's bilinear and bicubic filters alias when they shrink.
#pragma once

#include <cstdint>

#include "data/image.h"

namespace keel::data {

enum class Filter : std::uint8_t { kBilinear, kBicubic };

/// Crops `from` out of the image, resizes that to `size`, and returns the part `window` of the result.
/// Only the window is computed.
Image resize(const Image& image, const Box& from, ImageSize size, const Box& window, Filter filter);

}  // namespace keel::data

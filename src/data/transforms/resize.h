// Resizing that gives Pillow's pixels, on which published models were trained: separable, anti-aliased, and rounded to
// 8 bits after each pass. OpenCV's bilinear and bicubic filters alias when they shrink.
#pragma once

#include "data/codecs/decode.h"
#include "data/image.h"

namespace keel::data {

/// Crops `from` out of the image, resizes that to `size`, and returns the part `window` of the result.
/// Only the window is computed.
Image resize(const Image& image, const Box& from, ImageSize size, const Box& window, Filter filter);

/// The same, decoding only what the window reads. Throws InputError if the picture is damaged.
Image resize(const Picture& picture, const Box& from, ImageSize size, const Box& window, Filter filter);

}  // namespace keel::data

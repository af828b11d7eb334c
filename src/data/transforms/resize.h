// Resizes with Pillow's pixels, bit for bit, since published models were trained on those: across and then down,
// anti-aliased, with weights of 22 bits, and rounded to 8 bits after each pass. The exception is an image over 100
// times as high as wide, which Pillow resizes down first. OpenCV's filters alias when they shrink.
#pragma once

#include "data/codecs/decode.h"

namespace keel::data {

/// Crops `from` out of the image, resizes that to `size`, and returns the part `window` of the result.
/// Only what the window reads is decoded and computed. Throws InputError if the image is damaged.
Image resize(const LazyImage& image, const Box& from, ImageSize size, const Box& window, Filter filter);

}  // namespace keel::data

// The vectorised loops over pixels, each compiled once for every instruction set.
#pragma once

#include "data/image.h"

namespace keel::data {

// pixelwise.cpp: the flip, the photometric transforms (with Pillow's values), normalising and Mixup.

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

// convolve.cpp: the two passes of a resize.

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

// blur.cpp

/// Pillow's GaussianBlur, for a deviation of up to 100 pixels. The edge is repeated.
Image blurred(Image image, float deviation);

// warp.cpp: affine maps of an image, sampled as Pillow's Image.transform does.

/// The output's point (x, y) reads the input's (xx x + xy y + x0, yx x + yy y + y0). A pixel's centre is at + 0.5.
struct Affine {
  double xx = 1, xy = 0, x0 = 0;
  double yx = 0, yy = 1, y0 = 0;
};

/// A pixel whose centre reads from outside gets `fill`; the filter repeats the edge. Unlike a resize, this has no
/// anti-aliasing, its cubic has a = -1, and it truncates. Positions are rounded to 1/2048 of a pixel, which keeps it
/// within one level of Pillow's floating point.
Image warp(const Image& image, const Affine& map, Filter filter, Colour fill);

}  // namespace keel::data

// Affine maps of an image, sampled as Pillow's Image.transform does.
#pragma once

#include "data/image.h"

namespace keel::data {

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

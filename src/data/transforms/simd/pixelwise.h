// Steps over whole images, from which the flip and the colour operations are made. They give Pillow's values.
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

}  // namespace keel::data

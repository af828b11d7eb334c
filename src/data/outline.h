// What an image file's structure shows without decoding it. OpenCV would allocate whatever a header claims, and
// returns a picture for a JPEG that is cut short.
#pragma once

#include <array>
#include <string_view>

#include "keel/settings.h"

namespace keel::data {

struct Outline {
  /// Zero if unknown.
  ImageSize size;
  bool cut_short = false;
  /// Of red, green and blue, where OpenCV pads them to 8 with zeros, so that white comes out grey.
  std::array<int, 3> bits{8, 8, 8};
};

/// Knows JPEG, PNG and BMP, and finds nothing in other formats.
Outline outline_of(std::string_view bytes);

}  // namespace keel::data

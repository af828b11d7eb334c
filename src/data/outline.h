// What an image file's structure shows without decoding it. OpenCV would allocate whatever a header claims, and
// returns a picture for a JPEG that is cut short.
#pragma once

#include <string_view>

#include "keel/settings.h"

namespace keel::data {

struct Outline {
  /// Zero if unknown.
  ImageSize size;
  bool cut_short = false;
};

/// Knows JPEG and PNG, and finds nothing in other formats.
Outline outline_of(std::string_view bytes);

}  // namespace keel::data

// How EXIF data says that stored pixels are to be turned and mirrored.
#pragma once

#include <string_view>

#include "data/image.h"

namespace keel::data {

class Orientation {
 public:
  Orientation() = default;
  /// Upright if the data names no valid orientation.
  explicit Orientation(std::string_view exif);

  /// The size shown for a stored one, and the other way round.
  [[nodiscard]] ImageSize turn(ImageSize size) const {
    return transposed_ ? ImageSize{.height = size.width, .width = size.height} : size;
  }
  [[nodiscard]] Image turn(Image stored) const;
  /// Where a box of an image that is shown with size `shown` is stored.
  [[nodiscard]] Box stored_box(const Box& box, ImageSize shown) const;

 private:
  /// From shown to stored: first the mirrors, then the transposition.
  bool mirrored_ = false;
  bool upside_down_ = false;
  bool transposed_ = false;
};

}  // namespace keel::data

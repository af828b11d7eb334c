// How EXIF data says that stored pixels are to be turned and mirrored.
#pragma once

#include <cstdint>

#include "data/image.h"

namespace keel::data {

class Orientation {
 public:
  /// Upright unless the code is one of EXIF's.
  explicit Orientation(std::int64_t code);

  /// The size shown for a stored one, and the other way round.
  [[nodiscard]] ImageSize turn(ImageSize size) const {
    return transposed_ ? ImageSize{.height = size.width, .width = size.height} : size;
  }
  [[nodiscard]] Image turn(Image stored) const;
  /// Where a box of an image that is shown with size `shown` is stored.
  [[nodiscard]] Box stored_box(const Box& box, ImageSize shown) const;

 private:
  /// From shown to stored: first the mirrors, then the transposition.
  bool mirrored_;
  bool upside_down_;
  bool transposed_;
};

}  // namespace keel::data

#include "data/codecs/orientation.h"

#include <algorithm>
#include <utility>

namespace keel::data {

Orientation::Orientation(std::int64_t code)
    : mirrored_(code == 2 || code == 3 || code == 6 || code == 7),
      upside_down_(code == 3 || code == 4 || code == 7 || code == 8),
      transposed_(code >= 5 && code <= 8) {}

Image Orientation::turn(Image stored) const {
  if (!mirrored_ && !upside_down_ && !transposed_) return stored;
  Image shown(turn(stored.size));
  for (std::int64_t y = 0; y < shown.size.height; ++y) {
    for (std::int64_t x = 0; x < shown.size.width; ++x) {
      const Box pixel = stored_box({.top = y, .left = x, .size = {.height = 1, .width = 1}}, shown.size);
      std::copy_n(stored.at(pixel.top, pixel.left), kChannels, shown.at(y, x));
    }
  }
  return shown;
}

Box Orientation::stored_box(const Box& box, ImageSize shown) const {
  Box stored{.top = upside_down_ ? shown.height - box.top - box.size.height : box.top,
             .left = mirrored_ ? shown.width - box.left - box.size.width : box.left,
             .size = turn(box.size)};
  if (transposed_) std::swap(stored.top, stored.left);
  return stored;
}

}  // namespace keel::data

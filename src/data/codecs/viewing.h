// How the contents of an image file become the 8-bit colours that a viewer shows.
#pragma once

#include <optional>

#include "keel/settings.h"

namespace keel::data {

/// The values that stand for black and white in an image of more than 8 bits.
struct Levels {
  double black = 0;
  double white = 0;

  [[nodiscard]] double span() const { return white - black; }
  bool operator==(const Levels&) const = default;
};

inline constexpr Levels kSixteenBits{.black = 0, .white = 65535};

struct Viewing {
  /// Turns and mirrors the image as its file says.
  bool upright = true;
  /// Onto mid-grey. Otherwise transparent pixels have the colour that is stored for them.
  bool blends_alpha = true;
  /// If empty, each image has the levels that suit it alone.
  std::optional<Levels> levels;
};

inline Viewing viewing_of(const DataSettings& data) {
  Viewing viewing{.upright = data.exif, .blends_alpha = data.alpha == "blend"};
  if (data.levels.size() == 2) viewing.levels = {.black = data.levels[0], .white = data.levels[1]};
  return viewing;
}

}  // namespace keel::data

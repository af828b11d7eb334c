// Tone mapping: turns the samples of an image that has transparency or more than 8 bits into 8-bit colours.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "data/image.h"

namespace keel::data {

/// The values that stand for black and white in an image of more than 8 bits.
struct Levels {
  double black = 0;
  double white = 0;

  [[nodiscard]] double span() const { return white - black; }
  bool operator==(const Levels&) const = default;
};

inline constexpr Levels kSixteenBits{.black = 0, .white = 65535};

/// The samples as the file stores them.
struct Raster {
  [[nodiscard]] bool has_alpha() const { return channels % 2 == 0; }

  ImageSize size;
  /// Grey, or red, green and blue; then maybe alpha.
  std::int64_t channels = 1;
  /// Whether the colours are stored multiplied by their alpha.
  bool premultiplied = false;
  /// Interleaved, row by row. Opaque is the type's greatest value, or 1.
  std::variant<std::vector<std::uint8_t>, std::vector<std::uint16_t>, std::vector<float>> samples;
};

/// Maps that box of the raster to 8 bits. Values beyond the levels are clipped, and NaN is black.
Image tone_map(const Raster& raster, const Box& box, Levels levels, bool blends_alpha);

/// The least and the greatest of the colours, less the thousandth at each end, where hot and dead pixels lie. What is
/// wholly transparent, not finite or a usual mark for missing data does not count. Empty if nothing does.
std::optional<Levels> value_range(const Raster& raster);

/// The whole range of the fewest bits that hold those values, if they fill half of it, and else their own. Parts of
/// one data set thus tend to the same levels.
Levels levels_for(Levels values);

}  // namespace keel::data

// An image in memory, and a rectangle in it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "keel/settings.h"

namespace keel::data {

inline constexpr std::int64_t kChannels = 3;

using Colour = std::array<std::uint8_t, kChannels>;

enum class Filter : std::uint8_t { kBilinear, kBicubic };

/// 8-bit red, green and blue, interleaved, row by row.
struct Image {
  Image() = default;
  /// Makes a black image.
  explicit Image(ImageSize dimensions) : size(dimensions), pixels(size.height * size.width * kChannels) {}
  Image(ImageSize dimensions, std::vector<std::uint8_t> values) : size(dimensions), pixels(std::move(values)) {}

  [[nodiscard]] std::uint8_t* at(std::int64_t y, std::int64_t x = 0) {
    return pixels.data() + (((y * size.width) + x) * kChannels);
  }
  [[nodiscard]] const std::uint8_t* at(std::int64_t y, std::int64_t x = 0) const {
    return pixels.data() + (((y * size.width) + x) * kChannels);
  }

  bool operator==(const Image&) const = default;

  ImageSize size;
  std::vector<std::uint8_t> pixels;
};

/// A rectangle of pixels.
struct Box {
  std::int64_t top = 0;
  std::int64_t left = 0;
  ImageSize size;

  [[nodiscard]] bool covers_line(std::int64_t y) const { return y >= top && y < top + size.height; }
  bool operator==(const Box&) const = default;
};

inline double aspect_of(ImageSize size) { return static_cast<double>(size.width) / static_cast<double>(size.height); }

/// The box must lie inside the image.
inline Image crop(const Image& image, const Box& box) {
  Image out(box.size);
  for (std::int64_t y = 0; y < box.size.height; ++y) {
    std::copy_n(image.at(box.top + y, box.left), box.size.width * kChannels, out.at(y));
  }
  return out;
}

}  // namespace keel::data

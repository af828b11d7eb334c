// Reads an image file's format, size and depth without decoding it. This comes first because a decoder would allocate
// whatever a header claims, and libjpeg returns pixels for a file that is cut short.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "keel/settings.h"

namespace keel::data {

/// The formats that are not simply left to OpenCV.
enum class ImageFormat : std::uint8_t { kOther, kJpeg, kPng, kTiff, kBmp };

/// The type of a sample: an integer of up to 8 bits, one of 16, any other integer, or floating point.
enum class Depth : std::uint8_t { kByte, kSixteenBits, kOtherInteger, kFloat };

/// The values of a TIFF's ExtraSamples field that stand for alpha.
inline constexpr char kPremultipliedAlpha = 1;
inline constexpr char kStraightAlpha = 2;

struct TiffField {
  std::int64_t value = 0;
  /// The offset in the file of the value's least significant byte.
  std::size_t low_byte = 0;
};

struct ImageHeader {
  ImageFormat format = ImageFormat::kOther;
  /// As stored, but for a TIFF file's own orientation. Zero if unknown.
  ImageSize size;
  bool cut_short = false;
  /// These two describe a JPEG.
  std::int64_t scans = 0;
  bool lossless = false;
  /// EXIF's code, of a JPEG, PNG, WebP, AVIF or JPEG XL file.
  std::int64_t orientation = 1;
  Depth depth = Depth::kByte;
  /// Whether it has alpha, or a transparent colour.
  bool transparent = false;
  /// These three describe a TIFF. OpenCV gives only the top 8 bits of deep samples that it would garble or merge.
  bool only_top_bits = false;
  bool white_is_zero = false;
  TiffField extra_samples;
  /// The bits of red, green and blue, where OpenCV pads them to 8 with zeros, so that white comes out grey.
  std::array<int, 3> bits{8, 8, 8};
};

/// Knows JPEG, PNG, BMP, WebP, GIF, PNM and TIFF, and finds nothing in other formats, such as those of photos.h.
ImageHeader read_image_header(std::string_view bytes);

/// The size that is shown for a stored one under that EXIF orientation, and the other way round.
inline ImageSize oriented_size(ImageSize size, std::int64_t orientation) {
  return orientation >= 5 && orientation <= 8 ? ImageSize{.height = size.width, .width = size.height} : size;
}

}  // namespace keel::data

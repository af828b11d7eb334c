// What an image file's structure shows without decoding it. A decoder would allocate whatever a header claims, and
// libjpeg returns a picture for a file that is cut short.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "keel/settings.h"

namespace keel::data {

/// The formats that are not simply left to OpenCV.
enum class ImageFormat : std::uint8_t { kOther, kJpeg, kPng, kTiff, kBmp };

/// Of a sample: an integer of up to 8 bits, one of 16, any other integer, or floating point.
enum class Depth : std::uint8_t { kByte, kSixteenBits, kOtherInteger, kFloat };

struct ImageHeader {
  ImageFormat format = ImageFormat::kOther;
  /// As stored, but for a TIFF file's own orientation. Zero if unknown.
  ImageSize size;
  bool cut_short = false;
  /// Of a JPEG.
  std::int64_t scans = 0;
  bool lossless = false;
  /// EXIF's code, of a JPEG, PNG, WebP or AVIF file.
  std::int64_t orientation = 1;
  Depth depth = Depth::kByte;
  /// Whether it has alpha, or a transparent colour.
  bool transparent = false;
  /// Of a deep TIFF whose samples OpenCV would garble or merge.
  bool only_top_bits = false;
  /// Of red, green and blue, where OpenCV pads them to 8 with zeros, so that white comes out grey.
  std::array<int, 3> bits{8, 8, 8};
};

/// Knows JPEG, PNG, BMP, WebP, AVIF, GIF, PNM and TIFF, and finds nothing in other formats.
ImageHeader read_image_header(std::string_view bytes);

}  // namespace keel::data

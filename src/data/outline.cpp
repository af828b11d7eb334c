#include "data/outline.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/bytes.h"
#include "data/tiff_field.h"

namespace keel::data {
namespace {

constexpr std::string_view kExifSignature("Exif\0\0", 6);

/// Walks the markers up to the end-of-image marker. Segments are stepped over, for a thumbnail has an end of its own.
Outline jpeg_outline(std::string_view bytes) {
  constexpr int kEndOfImage = 0xd9;
  constexpr int kStartOfScan = 0xda;
  constexpr int kApplication1 = 0xe1;
  Outline outline{.format = ImageFormat::kJpeg, .cut_short = true};
  for (std::size_t at = bytes.find('\xff', 2); at < bytes.size() - 1; at = bytes.find('\xff', at)) {
    const std::int64_t marker = big_endian(bytes, ++at, 1);
    if (marker == kEndOfImage) {
      outline.cut_short = false;
      break;
    }
    const bool has_length = marker >= 0xc0 && marker != 0xff && (marker < 0xd0 || marker > 0xd8);
    if (!has_length) continue;  // a stuffed byte, a restart or padding
    const bool is_frame = marker <= 0xcf && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
    if (is_frame && outline.size == ImageSize{}) {
      outline.size = {.height = big_endian(bytes, at + 4, 2), .width = big_endian(bytes, at + 6, 2)};
      outline.lossless = marker % 4 == 3;
    }
    const std::int64_t length = big_endian(bytes, at + 1, 2);
    if (marker == kApplication1 && length > 2 && outline.scans == 0 && outline.exif.empty()) {
      const std::string_view segment = bytes.substr(std::min(at + 3, bytes.size()), length - 2);
      if (segment.starts_with(kExifSignature)) outline.exif = segment.substr(kExifSignature.size());
    }
    if (marker == kStartOfScan) ++outline.scans;
    at += 1 + length;
  }
  return outline;
}

/// A chunk is a length, a type, the data and a checksum.
Outline png_outline(std::string_view bytes) {
  constexpr std::size_t kChunkFrame = 12;
  Outline outline{.format = ImageFormat::kPng,
                  .size = {.height = big_endian(bytes, 20, 4), .width = big_endian(bytes, 16, 4)},
                  .cut_short = true};
  for (std::size_t at = 8; outline.cut_short && at + kChunkFrame <= bytes.size();
       at += kChunkFrame + big_endian(bytes, at, 4)) {
    const std::string_view type = bytes.substr(at + 4, 4);
    if (type == "eXIf") outline.exif = bytes.substr(at + 8, big_endian(bytes, at, 4));
    outline.cut_short = type != "IEND";
  }
  return outline;
}

/// A chunk is a type, a length, and the data padded to an even length.
std::string_view webp_exif(std::string_view bytes) {
  for (std::size_t at = 12; at + 8 <= bytes.size(); at += 8 + ((little_endian(bytes, at + 4, 4) + 1) / 2 * 2)) {
    if (bytes.substr(at, 4) != "EXIF") continue;
    const std::string_view exif = bytes.substr(at + 8, little_endian(bytes, at + 4, 4));
    return exif.substr(exif.starts_with(kExifSignature) ? kExifSignature.size() : 0);
  }
  return {};
}

/// The first chunk is a lossy image, a lossless one, or the header of the extended format.
Outline webp_outline(std::string_view bytes) {
  constexpr std::int64_t kSide = 1 << 14;
  Outline outline{.cut_short = little_endian(bytes, 4, 4) + 8 > std::ssize(bytes)};
  const std::string_view chunk = bytes.substr(12, 4);
  if (chunk == "VP8 ") {
    outline.size = {.height = little_endian(bytes, 28, 2) % kSide, .width = little_endian(bytes, 26, 2) % kSide};
  } else if (chunk == "VP8L") {
    const std::int64_t sides = little_endian(bytes, 21, 4);
    outline.size = {.height = (sides / kSide % kSide) + 1, .width = (sides % kSide) + 1};
  } else if (chunk == "VP8X") {
    outline.size = {.height = little_endian(bytes, 27, 3) + 1, .width = little_endian(bytes, 24, 3) + 1};
    outline.exif = webp_exif(bytes);
  }
  return outline;
}

Outline tiff_outline(std::string_view bytes) {
  const auto side = [&](TiffTag tag) { return tiff_field(bytes, tag).value_or(TiffField{}).value; };
  return {.format = ImageFormat::kTiff, .size = {.height = side(TiffTag::kHeight), .width = side(TiffTag::kWidth)}};
}

/// The width and the height are the first numbers after the signature, outside comments.
Outline pnm_outline(std::string_view bytes) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  std::size_t at = 2;
  const auto next_number = [&] {
    const auto is_digit = [&] { return bytes[at] >= '0' && bytes[at] <= '9'; };
    while (at < bytes.size() && !is_digit()) at = bytes[at] == '#' ? bytes.find_first_of("\r\n", at) : at + 1;
    std::int64_t number = 0;
    for (; at < bytes.size() && is_digit(); ++at) number = std::min((number * 10) + (bytes[at] - '0'), kMost);
    return number;
  };
  const std::int64_t width = next_number();
  return {.size = {.height = next_number(), .width = width}};
}

/// The largest of the sizes that its images, tiles and thumbnails declare.
Outline avif_outline(std::string_view bytes) {
  constexpr std::string_view kSizeBox("\0\0\0\x14ispe", 8);
  ImageSize size;
  for (std::size_t at = bytes.find(kSizeBox); at != std::string_view::npos; at = bytes.find(kSizeBox, at + 1)) {
    size = {.height = std::max(size.height, big_endian(bytes, at + 16, 4)),
            .width = std::max(size.width, big_endian(bytes, at + 12, 4))};
  }
  return {.size = size};
}

Outline bmp_outline(std::string_view bytes) {
  constexpr std::int64_t kModernHeaderBytes = 36;
  constexpr std::int64_t kWithMasks = 3;
  if (little_endian(bytes, 14, 4) < kModernHeaderBytes) {
    return {.size = {.height = little_endian(bytes, 20, 2), .width = little_endian(bytes, 18, 2)}};
  }
  const std::int64_t height = static_cast<std::int32_t>(little_endian(bytes, 22, 4));  // negative for top-down rows
  Outline outline{.size = {.height = std::abs(height), .width = little_endian(bytes, 18, 4)}};
  if (little_endian(bytes, 28, 2) == 16) {
    const bool wide_green = little_endian(bytes, 30, 4) == kWithMasks && little_endian(bytes, 58, 4) == 0x07e0;
    outline.bits = {5, wide_green ? 6 : 5, 5};
  }
  return outline;
}

}  // namespace

Outline outline_of(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return jpeg_outline(bytes);
  if (bytes.starts_with("\x89PNG")) return png_outline(bytes);
  if (bytes.starts_with("BM")) return bmp_outline(bytes);
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") return webp_outline(bytes);
  if (bytes.starts_with('\0') && bytes.size() >= 12 && bytes.substr(4, 7) == "ftypavi") return avif_outline(bytes);
  if (bytes.starts_with("GIF8")) {
    return {.size = {.height = little_endian(bytes, 8, 2), .width = little_endian(bytes, 6, 2)}};
  }
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return pnm_outline(bytes);
  return is_tiff(bytes) ? tiff_outline(bytes) : Outline{};
}

}  // namespace keel::data

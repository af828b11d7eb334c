#include "data/outline.h"

#include <cstdlib>

#include "core/bytes.h"

namespace keel::data {
namespace {

/// Walks the markers up to the end-of-image marker. Segments are stepped over, for a thumbnail has an end of its own.
Outline jpeg_outline(std::string_view bytes) {
  constexpr int kEndOfImage = 0xd9;
  Outline outline{.cut_short = true};
  for (std::size_t at = bytes.find('\xff', 2); at < bytes.size() - 1; at = bytes.find('\xff', at)) {
    const std::int64_t marker = big_endian(bytes, ++at, 1);
    if (marker == kEndOfImage) return {.size = outline.size};
    const bool has_length = marker >= 0xc0 && marker != 0xff && (marker < 0xd0 || marker > 0xd8);
    if (!has_length) continue;  // a stuffed byte, a restart or padding
    const bool is_frame = marker <= 0xcf && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
    if (is_frame && outline.size == ImageSize{}) {
      outline.size = {.height = big_endian(bytes, at + 4, 2), .width = big_endian(bytes, at + 6, 2)};
    }
    at += 1 + big_endian(bytes, at + 1, 2);
  }
  return outline;
}

/// A chunk is a length, a type, the data and a checksum.
Outline png_outline(std::string_view bytes) {
  constexpr std::size_t kChunkFrame = 12;
  Outline outline{.size = {.height = big_endian(bytes, 20, 4), .width = big_endian(bytes, 16, 4)}, .cut_short = true};
  for (std::size_t at = 8; at + kChunkFrame <= bytes.size(); at += kChunkFrame + big_endian(bytes, at, 4)) {
    if (bytes.substr(at + 4, 4) == "IEND") return {.size = outline.size};
  }
  return outline;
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
  return {};
}

}  // namespace keel::data

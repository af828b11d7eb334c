#include "data/codecs/image_header.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/bytes.h"
#include "data/codecs/orientation.h"
#include "data/codecs/tiff_field.h"

namespace keel::data {
namespace {

constexpr std::string_view kExifSignature("Exif\0\0", 6);

/// Walks the markers up to the end-of-image marker. Segments are stepped over, for a thumbnail has an end of its own.
ImageHeader jpeg_header(std::string_view bytes) {
  constexpr int kEndOfImage = 0xd9;
  constexpr int kStartOfScan = 0xda;
  constexpr int kApplication1 = 0xe1;
  ImageHeader header{.format = ImageFormat::kJpeg, .cut_short = true};
  std::string_view exif;
  for (std::size_t at = bytes.find('\xff', 2); at < bytes.size() - 1; at = bytes.find('\xff', at)) {
    const std::int64_t marker = big_endian(bytes, ++at, 1);
    if (marker == kEndOfImage) {
      header.cut_short = false;
      break;
    }
    const bool has_length = marker >= 0xc0 && marker != 0xff && (marker < 0xd0 || marker > 0xd8);
    if (!has_length) continue;  // a stuffed byte, a restart or padding
    const bool is_frame = marker <= 0xcf && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
    if (is_frame && header.size == ImageSize{}) {
      header.size = {.height = big_endian(bytes, at + 4, 2), .width = big_endian(bytes, at + 6, 2)};
      header.lossless = marker % 4 == 3;
    }
    const std::int64_t length = big_endian(bytes, at + 1, 2);
    if (marker == kApplication1 && length > 2 && header.scans == 0 && exif.empty()) {
      const std::string_view segment = bytes.substr(std::min(at + 3, bytes.size()), length - 2);
      if (segment.starts_with(kExifSignature)) exif = segment.substr(kExifSignature.size());
    }
    if (marker == kStartOfScan) ++header.scans;
    at += 1 + length;
  }
  header.orientation = tiff_value(exif, TiffTag::kOrientation);
  return header;
}

/// A chunk is a length, a type, the data and a checksum.
ImageHeader png_header(std::string_view bytes) {
  constexpr std::size_t kChunkFrame = 12;
  constexpr std::int64_t kWithAlpha = 4;
  ImageHeader header{.format = ImageFormat::kPng,
                     .size = {.height = big_endian(bytes, 20, 4), .width = big_endian(bytes, 16, 4)},
                     .cut_short = true,
                     .depth = big_endian(bytes, 24, 1) == 16 ? Depth::kSixteenBits : Depth::kByte,
                     .transparent = (big_endian(bytes, 25, 1) & kWithAlpha) != 0};
  for (std::size_t at = 8; header.cut_short && at + kChunkFrame <= bytes.size();
       at += kChunkFrame + big_endian(bytes, at, 4)) {
    const std::string_view type = bytes.substr(at + 4, 4);
    if (type == "eXIf") {
      header.orientation = tiff_value(bytes.substr(at + 8, big_endian(bytes, at, 4)), TiffTag::kOrientation);
    }
    if (type == "tRNS") header.transparent = true;
    header.cut_short = type != "IEND";
  }
  return header;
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
ImageHeader webp_header(std::string_view bytes) {
  constexpr std::int64_t kSide = 1 << 14;
  constexpr std::int64_t kAlphaFlag = 0x10;
  ImageHeader header{.cut_short = little_endian(bytes, 4, 4) + 8 > std::ssize(bytes)};
  const std::string_view chunk = bytes.substr(12, 4);
  if (chunk == "VP8 ") {
    header.size = {.height = little_endian(bytes, 28, 2) % kSide, .width = little_endian(bytes, 26, 2) % kSide};
  } else if (chunk == "VP8L") {
    const std::int64_t sides = little_endian(bytes, 21, 4);
    header.size = {.height = (sides / kSide % kSide) + 1, .width = (sides % kSide) + 1};
    header.transparent = (little_endian(bytes, 24, 1) & kAlphaFlag) != 0;
  } else if (chunk == "VP8X") {
    header.size = {.height = little_endian(bytes, 27, 3) + 1, .width = little_endian(bytes, 24, 3) + 1};
    header.orientation = tiff_value(webp_exif(bytes), TiffTag::kOrientation);
    header.transparent = (little_endian(bytes, 20, 1) & kAlphaFlag) != 0;
  }
  return header;
}

/// Signed samples that would come as their top bits would be taken for unsigned ones.
Depth tiff_depth(std::string_view bytes, bool is_plain) {
  constexpr std::int64_t kUnsigned = 1;
  constexpr std::int64_t kFloatingPoint = 3;
  const std::int64_t bits = tiff_value(bytes, TiffTag::kBitsPerSample);
  const std::int64_t format = tiff_value(bytes, TiffTag::kSampleFormat, kUnsigned);
  if (bits <= 8) return Depth::kByte;
  if (format == kFloatingPoint) return Depth::kFloat;
  return bits == 16 && (is_plain || format == kUnsigned) ? Depth::kSixteenBits : Depth::kOtherInteger;
}

ImageHeader tiff_header(std::string_view bytes) {
  constexpr std::int64_t kRgb = 2;
  constexpr std::int64_t kSeparatePlanes = 2;
  const ImageSize stored{.height = tiff_value(bytes, TiffTag::kHeight), .width = tiff_value(bytes, TiffTag::kWidth)};
  const std::int64_t samples = tiff_value(bytes, TiffTag::kSamplesPerPixel, 1);
  const bool is_rgb = tiff_value(bytes, TiffTag::kPhotometric) == kRgb;
  const bool is_interleaved_rgb = is_rgb && tiff_value(bytes, TiffTag::kPlanarConfiguration) != kSeparatePlanes;
  // OpenCV writes RGBA without saying what the fourth sample is.
  const std::int64_t extra = tiff_value(bytes, TiffTag::kExtraSamples, is_rgb && samples == 4 ? kStraightAlpha : 0);
  const bool is_plain = samples == 1 || is_interleaved_rgb;
  const Depth depth = tiff_depth(bytes, is_plain);
  return {.format = ImageFormat::kTiff,
          .size = Orientation(tiff_value(bytes, TiffTag::kOrientation)).turn(stored),
          .depth = depth,
          .transparent = extra == kPremultipliedAlpha || extra == kStraightAlpha,
          .only_top_bits = depth != Depth::kByte && !is_plain};
}

/// The width, the height and the greatest value are the first numbers after the signature, outside comments.
ImageHeader pnm_header(std::string_view bytes) {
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
  const std::int64_t height = next_number();
  const bool is_bitmap = bytes[1] == '1' || bytes[1] == '4';
  return {.size = {.height = height, .width = width},
          .depth = !is_bitmap && next_number() > 255 ? Depth::kSixteenBits : Depth::kByte};
}

/// Viewers go by its own properties, a number of quarter turns and then a mirror, and not by its EXIF data.
std::int64_t avif_orientation(std::string_view bytes) {
  // By the turns: with no mirror, with top and bottom exchanged, and with left and right.
  constexpr std::array<std::array<int, 3>, 4> kCodes{{{1, 4, 2}, {8, 5, 7}, {3, 2, 4}, {6, 7, 5}}};
  const std::size_t turns = bytes.find(std::string_view("\0\0\0\x09irot", 8));
  const std::size_t mirror = bytes.find(std::string_view("\0\0\0\x09imir", 8));
  return kCodes.at(turns == std::string_view::npos ? 0 : big_endian(bytes, turns + 8, 1) % 4)
      .at(mirror == std::string_view::npos ? 0 : 1 + (big_endian(bytes, mirror + 8, 1) % 2));
}

/// The largest of the sizes that its images, tiles and thumbnails declare.
ImageHeader avif_header(std::string_view bytes) {
  constexpr std::string_view kSizeBox("\0\0\0\x14ispe", 8);
  ImageSize size;
  for (std::size_t at = bytes.find(kSizeBox); at != std::string_view::npos; at = bytes.find(kSizeBox, at + 1)) {
    size = {.height = std::max(size.height, big_endian(bytes, at + 16, 4)),
            .width = std::max(size.width, big_endian(bytes, at + 12, 4))};
  }
  return {.size = size,
          .orientation = avif_orientation(bytes),
          .transparent = bytes.find("urn:mpeg:mpegB:cicp:systems:auxiliary:alpha") != std::string_view::npos};
}

/// A block that controls a frame says whether one of its colours is transparent.
ImageHeader gif_header(std::string_view bytes) {
  const std::size_t control = bytes.find("\x21\xf9\x04");
  return {.size = {.height = little_endian(bytes, 8, 2), .width = little_endian(bytes, 6, 2)},
          .transparent = control != std::string_view::npos && big_endian(bytes, control + 3, 1) % 2 == 1};
}

ImageHeader bmp_header(std::string_view bytes) {
  constexpr std::int64_t kModernHeaderBytes = 36;
  constexpr std::int64_t kHeaderBytesWithAlpha = 56;
  constexpr std::int64_t kWithMasks = 3;
  if (little_endian(bytes, 14, 4) < kModernHeaderBytes) {
    return {.size = {.height = little_endian(bytes, 20, 2), .width = little_endian(bytes, 18, 2)}};
  }
  const std::int64_t height = static_cast<std::int32_t>(little_endian(bytes, 22, 4));  // negative for top-down rows
  const bool has_masks = little_endian(bytes, 30, 4) == kWithMasks;
  ImageHeader header{.format = ImageFormat::kBmp,
                     .size = {.height = std::abs(height), .width = little_endian(bytes, 18, 4)},
                     .transparent = has_masks && little_endian(bytes, 28, 2) == 32 &&
                                    little_endian(bytes, 14, 4) >= kHeaderBytesWithAlpha &&
                                    little_endian(bytes, 66, 4) != 0};
  if (little_endian(bytes, 28, 2) == 16) {
    const bool wide_green = has_masks && little_endian(bytes, 58, 4) == 0x07e0;
    header.bits = {5, wide_green ? 6 : 5, 5};
  }
  return header;
}

}  // namespace

ImageHeader read_image_header(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return jpeg_header(bytes);
  if (bytes.starts_with("\x89PNG")) return png_header(bytes);
  if (bytes.starts_with("BM")) return bmp_header(bytes);
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") return webp_header(bytes);
  if (bytes.starts_with('\0') && bytes.size() >= 12 && bytes.substr(4, 7) == "ftypavi") return avif_header(bytes);
  if (bytes.starts_with("GIF8")) return gif_header(bytes);
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return pnm_header(bytes);
  return is_tiff(bytes) ? tiff_header(bytes) : ImageHeader{};
}

}  // namespace keel::data

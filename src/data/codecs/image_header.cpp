#include "data/codecs/image_header.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>

#include "core/bytes.h"
#include "data/codecs/codecs.h"

namespace keel::data {
namespace {

constexpr std::string_view kExifSignature("Exif\0\0", 6);

/// The fields of a TIFF file that are read here. EXIF data has the same structure.
enum class TiffTag : std::uint16_t {
  kWidth = 256,
  kHeight = 257,
  kBitsPerSample = 258,
  kPhotometric = 262,
  kOrientation = 274,
  kSamplesPerPixel = 277,
  kPlanarConfiguration = 284,
  kExtraSamples = 338,
  kSampleFormat = 339,
};

constexpr std::int64_t kClassicTiff = 42, kBigTiff = 43;

/// Saturates at 2^48, which is beyond any file or image.
std::int64_t tiff_number(std::string_view bytes, std::size_t at, std::size_t count) {
  constexpr std::int64_t kMost = std::int64_t{1} << 48;
  const bool little = bytes.starts_with("II");
  std::int64_t number = 0;
  for (std::size_t i = 0; i < count; ++i) {
    number = std::min((number * 256) + big_endian(bytes, at + (little ? count - 1 - i : i), 1), kMost);
  }
  return number;
}

/// The bytes of each type of field, by its code. Zero for a type that is no integer.
constexpr std::array<std::size_t, 18> kTiffIntegerBytes{0, 1, 0, 2, 4, 0, 1, 0, 2, 4, 0, 0, 0, 0, 0, 0, 8, 8};

bool is_tiff(std::string_view bytes) {
  const std::int64_t version = tiff_number(bytes, 2, 2);
  return (bytes.starts_with("II") || bytes.starts_with("MM")) && (version == kClassicTiff || version == kBigTiff);
}

/// Finds a field of the first directory that holds one integer, or one for each sample, of which it gives the first.
/// An entry is a tag, a type, a count, and the values or, if they take more than a word, their offset.
std::optional<TiffField> tiff_field(std::string_view bytes, TiffTag tag) {
  if (!is_tiff(bytes)) return std::nullopt;
  const bool is_per_sample = tag == TiffTag::kBitsPerSample || tag == TiffTag::kSampleFormat;
  const std::size_t word = tiff_number(bytes, 2, 2) == kBigTiff ? 8 : 4;
  const std::size_t count_bytes = word == 8 ? 8 : 2;
  const std::size_t entry_bytes = 4 + (2 * word);
  const std::size_t directory = tiff_number(bytes, word, word);
  const std::size_t first = directory + count_bytes;
  const std::size_t end = std::min(bytes.size(), first + (tiff_number(bytes, directory, count_bytes) * entry_bytes));
  for (std::size_t entry = first; entry + entry_bytes <= end; entry += entry_bytes) {
    if (tiff_number(bytes, entry, 2) != static_cast<std::int64_t>(tag)) continue;
    const std::size_t type = tiff_number(bytes, entry + 2, 2);
    const std::size_t width = type < kTiffIntegerBytes.size() ? kTiffIntegerBytes.at(type) : 0;
    const std::size_t count = tiff_number(bytes, entry + 4, word);
    const std::size_t at = count * width > word ? tiff_number(bytes, entry + 4 + word, word) : entry + 4 + word;
    if (width == 0 || count == 0 || (count > 1 && !is_per_sample) || at + width > bytes.size()) break;
    return TiffField{.value = tiff_number(bytes, at, width), .low_byte = bytes.starts_with("II") ? at : at + width - 1};
  }
  return std::nullopt;
}

std::int64_t tiff_value(std::string_view bytes, TiffTag tag, std::int64_t absent = 0) {
  return tiff_field(bytes, tag).value_or(TiffField{.value = absent}).value;
}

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

ImageHeader tiff_header(std::string_view bytes) {
  constexpr std::int64_t kWhiteIsZero = 0, kRgb = 2, kSeparatePlanes = 2, kUnsigned = 1, kFloatingPoint = 3;
  const ImageSize stored{.height = tiff_value(bytes, TiffTag::kHeight), .width = tiff_value(bytes, TiffTag::kWidth)};
  const std::int64_t samples = tiff_value(bytes, TiffTag::kSamplesPerPixel, 1);
  const bool is_rgb = tiff_value(bytes, TiffTag::kPhotometric) == kRgb;
  const bool is_interleaved_rgb = is_rgb && tiff_value(bytes, TiffTag::kPlanarConfiguration) != kSeparatePlanes;
  // OpenCV writes RGBA without saying what the fourth sample is.
  const std::int64_t extra = tiff_value(bytes, TiffTag::kExtraSamples, is_rgb && samples == 4 ? kStraightAlpha : 0);
  const bool is_plain = samples == 1 || is_interleaved_rgb;
  const std::int64_t bits = tiff_value(bytes, TiffTag::kBitsPerSample);
  const std::int64_t format = tiff_value(bytes, TiffTag::kSampleFormat, kUnsigned);
  // Signed samples of which OpenCV gives the top bits would be taken for unsigned ones.
  const Depth integer = bits == 16 && (is_plain || format == kUnsigned) ? Depth::kSixteenBits : Depth::kOtherInteger;
  const Depth deep = format == kFloatingPoint ? Depth::kFloat : integer;
  return {.format = ImageFormat::kTiff,
          .size = oriented_size(stored, tiff_value(bytes, TiffTag::kOrientation)),
          .depth = bits <= 8 ? Depth::kByte : deep,
          .transparent = extra == kPremultipliedAlpha || extra == kStraightAlpha,
          .only_top_bits = bits > 8 && !is_plain,
          .white_is_zero = tiff_value(bytes, TiffTag::kPhotometric, /*absent=*/1) == kWhiteIsZero,
          .extra_samples = tiff_field(bytes, TiffTag::kExtraSamples).value_or(TiffField{})};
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

ImageHeader gif_header(std::string_view bytes) {
  return {.size = {.height = little_endian(bytes, 8, 2), .width = little_endian(bytes, 6, 2)},
          .transparent = gif_transparency_flag(bytes).has_value()};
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

/// After the palette come extensions, each a label and blocks that begin with their length. One controls the frame.
std::optional<std::size_t> gif_transparency_flag(std::string_view bytes) {
  constexpr std::int64_t kExtension = 0x21, kFrameControl = 0xf9, kHasPalette = 0x80;
  if (!bytes.starts_with("GIF8")) return std::nullopt;
  const std::int64_t flags = big_endian(bytes, 10, 1);
  std::size_t at = 13 + ((flags & kHasPalette) != 0 ? 6 << (flags % 8) : 0);
  for (; big_endian(bytes, at, 1) == kExtension; ++at) {
    if (big_endian(bytes, at + 1, 1) == kFrameControl && big_endian(bytes, at + 3, 1) % 2 == 1) return at + 3;
    for (at += 2; big_endian(bytes, at, 1) > 0;) at += 1 + big_endian(bytes, at, 1);
  }
  return std::nullopt;
}

ImageHeader read_image_header(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return jpeg_header(bytes);
  if (bytes.starts_with("\x89PNG")) return png_header(bytes);
  if (bytes.starts_with("BM")) return bmp_header(bytes);
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") return webp_header(bytes);
  if (bytes.starts_with("GIF8")) return gif_header(bytes);
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return pnm_header(bytes);
  return is_tiff(bytes) ? tiff_header(bytes) : ImageHeader{};
}

}  // namespace keel::data

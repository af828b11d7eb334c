#include "data/codecs/decode.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <optional>
#include <variant>

#include "core/files.h"
#include "core/text.h"
#include "data/codecs/codecs.h"
#include "data/codecs/image_header.h"
#include "keel/error.h"

namespace keel::data {
namespace {

constexpr std::string_view kUndecodable = "is damaged, or is not an image in a format that Keel reads";

[[noreturn]] void refuse_image(const std::string& name, std::string_view why) {
  throw InputError(fmt::format("{} {}.", name, why), "Replace or remove the file.");
}

/// A format without an header is refused, since nothing would hold its decoder to the limits.
void check_header(const ImageHeader& header, const std::string& name) {
  const auto [height, width] = header.size;
  if (height > 0 && width > kMaxImagePixels / height) {
    refuse_image(
        name, fmt::format("claims {} x {} pixels, and the limit is {}", width, height, with_commas(kMaxImagePixels)));
  }
  if (header.cut_short) refuse_image(name, "is cut short");
  if (height == 0 || width == 0) refuse_image(name, kUndecodable);
  if (header.scans > kMaxJpegScans) {
    refuse_image(name, fmt::format("has {} scans, and the limit is {}", with_commas(header.scans), kMaxJpegScans));
  }
}

#if !KEEL_WITH_OPENCV
[[noreturn]] void refuse_without_opencv(const std::string& name) {
  throw InputError(fmt::format("{} is neither JPEG nor PNG, and this build of Keel has no OpenCV.", name),
                   "Build it with scripts/run.sh, scripts/install.sh or -DKEEL_OPENCV=ON, or convert the file.");
}
#endif

Image part_of_jpeg(std::string_view bytes, const Box& box, const std::string& name) {
  std::variant<Image, JpegFault> part = decode_jpeg(bytes, box);
  if (const JpegFault* fault = std::get_if<JpegFault>(&part)) {
    refuse_image(name, *fault == JpegFault::kWrongBytes ? "is damaged: its scan holds wrong bytes" : kUndecodable);
  }
  return std::get<Image>(std::move(part));
}

Image decode_whole(std::string_view bytes, const ImageHeader& header, const std::string& name) {
  if (header.format == ImageFormat::kJpeg) return part_of_jpeg(bytes, {.size = header.size}, name);
  const bool is_png = header.format == ImageFormat::kPng;
#if KEEL_WITH_OPENCV
  std::optional<Image> image = is_png ? decode_png(bytes, header.size) : decode_with_opencv(bytes, header);
#else
  if (!is_png) refuse_without_opencv(name);
  std::optional<Image> image = decode_png(bytes, header.size);
#endif
  if (!image) refuse_image(name, kUndecodable);
  return *std::move(image);
}

[[noreturn]] void refuse_tiff_layout(const std::string& name) {
  throw InputError(
      fmt::format("{} is a TIFF of separate planes, or of further bands, whose full depth Keel cannot read.", name),
      "Convert it to PNG, or to a TIFF of plain grey or of interleaved RGB.");
}

/// Where OpenCV has no more than 8 bits to give.
Raster widened(const Image& image) {
  std::vector<std::uint16_t> samples(image.pixels.size());
  std::ranges::transform(image.pixels, samples.begin(), [](std::uint8_t value) { return value * 257; });
  return {.size = image.size, .channels = kChannels, .samples = std::move(samples)};
}

/// Whether levels that were meant for integers would turn floating-point values black, or the reverse white.
bool is_on_another_scale(const Raster& raster, Depth depth, Levels levels) {
  const bool is_float = depth == Depth::kFloat;
  if (is_float ? levels.white < 255 : levels.span() > 1) return false;
  const Levels values = value_range(raster).value_or(Levels());
  if (!is_float) return values.white > levels.white + 1;
  return values.span() > 0 && values.black >= 0 && values.white <= levels.white / 255;
}

}  // namespace

Picture::Picture(std::string bytes, std::string name, const Viewing& viewing)
    : bytes_(std::move(bytes)), name_(std::move(name)), header_(read_image_header(bytes_)), viewing_(viewing) {
  if (bytes_.empty()) refuse_image(name_, "is empty");
  check_header(header_, name_);
  const bool is_plain = header_.depth == Depth::kByte && !header_.transparent;
  if (!is_plain || header_.format == ImageFormat::kJpeg || header_.format == ImageFormat::kPng) return;
  image_ = decode_whole(bytes_, header_, name_);
  header_.size = image_.size;  // of which some headers give only a bound
}

Image Picture::pixels(const Box& box) const {
  return orientation().turn(stored_pixels(orientation().stored_box(box, size())));
}

std::optional<Levels> Picture::values() const {
  return header_.depth == Depth::kByte ? std::nullopt : value_range(decode_raster());
}

Image Picture::stored_pixels(const Box& box) const {
  if (!image_.pixels.empty()) return crop(image_, box);
  const bool blends = header_.transparent && viewing_.blends_alpha;
  const bool top_bits_do =
      header_.depth == Depth::kByte || (header_.depth == Depth::kSixteenBits && viewing_.levels == kSixteenBits);
  if (top_bits_do && !blends) return decode_opaque(box);
  const Raster raster = decode_raster();
  if (blends && !raster.has_alpha() && header_.format == ImageFormat::kTiff) {
    throw InputError(fmt::format("{} is a TIFF whose alpha Keel cannot read, as it does only beside RGB.", name_),
                     "Convert it to PNG, or if it is opaque, add data.alpha=ignore.");
  }
  return tone_map(raster, box, levels_of(raster), blends);
}

Image Picture::decode_opaque(const Box& box) const {
  if (header_.format == ImageFormat::kJpeg && !header_.lossless) return part_of_jpeg(bytes_, box, name_);
  Image whole = decode_whole(bytes_, header_, name_);
  if (whole.size != header_.size) refuse_image(name_, kUndecodable);
  if (box.size == whole.size) return whole;
  return crop(whole, box);
}

Raster Picture::decode_raster() const {
  if (header_.only_top_bits) {
    if (header_.depth != Depth::kSixteenBits) refuse_tiff_layout(name_);
    return widened(decode_opaque({.size = header_.size}));
  }
  const bool is_png = header_.format == ImageFormat::kPng;
#if KEEL_WITH_OPENCV
  std::optional<Raster> raster =
      is_png ? decode_png_raster(bytes_, header_.size) : decode_raster_with_opencv(bytes_, header_);
#else
  if (!is_png) refuse_without_opencv(name_);
  std::optional<Raster> raster = decode_png_raster(bytes_, header_.size);
#endif
  if (!raster || raster->size != header_.size) refuse_image(name_, kUndecodable);
  return *std::move(raster);
}

Levels Picture::levels_of(const Raster& raster) const {
  if (header_.depth == Depth::kByte) return {.black = 0, .white = 255};
  const Levels levels = viewing_.levels ? *viewing_.levels : levels_for(value_range(raster).value_or(Levels()));
  if (header_.only_top_bits && 4 * levels.span() < kSixteenBits.span()) refuse_tiff_layout(name_);
  if (viewing_.levels && is_on_another_scale(raster, header_.depth, levels)) {
    throw InputError(
        fmt::format("{} holds {} on another scale than data.levels, which is {:g} to {:g}.", name_,
                    header_.depth == Depth::kFloat ? "floating-point values" : "integers", levels.black, levels.white),
        "Give the values of its black and its white, as in data.levels=0,1, or convert the file.");
  }
  return levels;
}

Picture open_image(const fs::path& file, const Viewing& viewing) {
  return {read_file(file, kMaxImageFileBytes), file.string(), viewing};
}

}  // namespace keel::data

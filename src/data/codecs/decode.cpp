#include "data/codecs/decode.h"

#include <algorithm>

#include "core/files.h"
#include "core/text.h"
#include "data/codecs/codecs.h"
#include "data/codecs/photos.h"

namespace keel::data {
namespace {

/// Decodes a box to 8-bit RGB, and ignores any alpha.
Image decode_opaque(const ImageFile& file, const Box& box) {
  const ImageHeader& header = file.header;
  if (header.format == ImageFormat::kJpeg) {
    return header.lossless ? crop(decode_jpeg(file, {.size = header.size}), box) : decode_jpeg(file, box);
  }
  Image whole = header.format == ImageFormat::kPng ? decode_png(file) : decode_with_opencv(file);
  if (whole.size != header.size) file.refuse();
  if (box.size == whole.size) return whole;
  return crop(whole, box);
}

[[noreturn]] void refuse_tiff_layout(const std::string& name) {
  throw InputError(
      fmt::format("{} is a TIFF of separate planes, or of further bands, whose full depth Keel cannot read.", name),
      "Convert it to PNG, or to a TIFF of plain grey or of interleaved RGB.");
}

Raster decode_raster(const ImageFile& file) {
  if (file.header.only_top_bits) {
    if (file.header.depth != Depth::kSixteenBits) refuse_tiff_layout(file.name);
    const Image image = decode_opaque(file, {.size = file.header.size});
    std::vector<std::uint16_t> widened(image.pixels.size());
    std::ranges::transform(image.pixels, widened.begin(), [](std::uint8_t value) { return value * 257; });
    return {.size = image.size, .channels = kChannels, .samples = std::move(widened)};
  }
  const PhotoDecoder* const photo = photo_decoder_for(file);
  const auto other = file.header.format == ImageFormat::kPng ? decode_png_raster : decode_raster_with_opencv;
  Raster raster = (photo != nullptr ? photo->decode : other)(file);
  if (raster.size != file.header.size) file.refuse();
  return raster;
}

/// Whether levels that were meant for integers would turn floating-point values black, or the reverse white.
bool is_on_another_scale(const Raster& raster, Depth depth, Levels levels) {
  const bool is_float = depth == Depth::kFloat;
  if (is_float ? levels.white < 255 : levels.span() > 1) return false;
  const Levels values = value_range(raster).value_or(Levels());
  if (!is_float) return values.white > levels.white + 1;
  return values.span() > 0 && values.black >= 0 && values.white <= levels.white / 255;
}

/// Decodes a box of the image as it is stored, and applies the options for alpha and levels.
Image decode_stored(const ImageFile& file, const Box& box, const DecodeOptions& options) {
  const ImageHeader& header = file.header;
  const bool blends = header.transparent && options.blends_alpha;
  const bool top_bits_do =
      header.depth == Depth::kByte || (header.depth == Depth::kSixteenBits && options.levels == kSixteenBits);
  if (top_bits_do && !blends && photo_decoder_for(file) == nullptr) return decode_opaque(file, box);
  Raster raster = decode_raster(file);
  if (blends && !raster.has_alpha() && header.format == ImageFormat::kTiff) {
    throw InputError(fmt::format("{} is a TIFF whose alpha Keel cannot read, as it does only beside RGB.", file.name),
                     "Convert it to PNG, or if it is opaque, add data.alpha=ignore.");
  }
  if (auto* const bytes = std::get_if<std::vector<std::uint8_t>>(&raster.samples);
      bytes != nullptr && header.depth == Depth::kByte && raster.channels == kChannels) {
    return crop({raster.size, std::move(*bytes)}, box);
  }
  if (header.depth == Depth::kByte) return tone_map(raster, box, {.black = 0, .white = 255}, blends);
  const Levels levels = options.levels ? *options.levels : levels_for(value_range(raster).value_or(Levels()));
  if (header.only_top_bits && 4 * levels.span() < kSixteenBits.span()) refuse_tiff_layout(file.name);
  if (options.levels && is_on_another_scale(raster, header.depth, levels)) {
    throw InputError(
        fmt::format("{} holds {} on another scale than data.levels, which is {:g} to {:g}.", file.name,
                    header.depth == Depth::kFloat ? "floating-point values" : "integers", levels.black, levels.white),
        "Give the values of its black and its white, as in data.levels=0,1, or convert the file.");
  }
  return tone_map(raster, box, levels, blends);
}

/// Where a box of an image that is shown with that size is stored, under an EXIF orientation from 2 to 8.
Box stored_box(const Box& box, ImageSize shown, std::int64_t code) {
  const bool mirrored = code == 2 || code == 3 || code == 6 || code == 7;
  const bool upside_down = code == 3 || code == 4 || code == 7 || code == 8;
  Box stored{.top = upside_down ? shown.height - box.top - box.size.height : box.top,
             .left = mirrored ? shown.width - box.left - box.size.width : box.left,
             .size = oriented_size(box.size, code)};
  if (code >= 5) std::swap(stored.top, stored.left);
  return stored;
}

}  // namespace

DecodeOptions DecodeOptions::of(const DataSettings& data) {
  DecodeOptions options{.upright = data.exif, .blends_alpha = data.alpha == "blend"};
  if (data.levels.size() == 2) options.levels = {.black = data.levels[0], .white = data.levels[1]};
  return options;
}

void ImageFile::refuse(std::string_view why) const {
  throw InputError(fmt::format("{} {}.", name, why), "Replace or remove the file.");
}

LazyImage::LazyImage(std::string bytes, std::string name, const DecodeOptions& options)
    : file_{.bytes = std::move(bytes), .name = std::move(name)}, options_(options) {
  if (file_.bytes.empty()) file_.refuse("is empty");
  const PhotoDecoder* const photo = photo_decoder_for(file_);
  const ImageHeader& header = file_.header = photo != nullptr ? photo->header(file_) : read_image_header(file_.bytes);
  const auto [height, width] = header.size;
  if (height > 0 && width > kMaxImagePixels / height) {
    file_.refuse(
        fmt::format("claims {} x {} pixels, and the limit is {}", width, height, with_commas(kMaxImagePixels)));
  }
  if (header.cut_short) file_.refuse("is cut short");
  if (height == 0 || width == 0) file_.refuse();  // without a size, nothing would hold its decoder to the limits
  if (header.scans > kMaxJpegScans) {
    file_.refuse(fmt::format("has {} scans, and the limit is {}", with_commas(header.scans), kMaxJpegScans));
  }
  const bool is_plain = header.depth == Depth::kByte && !header.transparent;
  if (!is_plain || photo != nullptr || header.format == ImageFormat::kJpeg || header.format == ImageFormat::kPng) {
    return;
  }
  image_ = decode_with_opencv(file_);
  file_.header.size = image_.size;  // some headers give only a bound
}

Image LazyImage::pixels(const Box& box) const {
  const std::int64_t code = orientation();
  const bool is_upright = code < 2 || code > 8;
  const Box read = is_upright ? box : stored_box(box, size(), code);
  Image stored = image_.pixels.empty() ? decode_stored(file_, read, options_) : crop(image_, read);
  if (is_upright) return stored;
  Image shown(box.size);
  for (std::int64_t y = 0; y < box.size.height; ++y) {
    for (std::int64_t x = 0; x < box.size.width; ++x) {
      const Box pixel = stored_box({.top = y, .left = x, .size = {.height = 1, .width = 1}}, box.size, code);
      std::copy_n(stored.at(pixel.top, pixel.left), kChannels, shown.at(y, x));
    }
  }
  return shown;
}

std::optional<Levels> LazyImage::values() const {
  return depth() == Depth::kByte ? std::nullopt : value_range(decode_raster(file_));
}

LazyImage open_image(const fs::path& file, const DecodeOptions& options) {
  return {read_file(file, kMaxImageFileBytes), file.string(), options};
}

}  // namespace keel::data

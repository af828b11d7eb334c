#include "data/decode.h"

#include <spdlog/fmt/fmt.h>

#include <optional>

#include "core/files.h"
#include "core/text.h"
#include "data/codecs.h"
#include "data/outline.h"
#include "keel/error.h"

namespace keel::data {
namespace {

constexpr std::string_view kUndecodable = "is damaged, or is not an image in a format that Keel reads";

[[noreturn]] void refuse_image(const std::string& name, std::string_view why) {
  throw InputError(fmt::format("{} {}.", name, why), "Replace or remove the file.");
}

/// A format without an outline is refused, since nothing would hold its decoder to the limits.
void check_outline(const Outline& outline, const std::string& name) {
  const auto [height, width] = outline.size;
  if (height > 0 && width > kMaxImagePixels / height) {
    refuse_image(
        name, fmt::format("claims {} x {} pixels, and the limit is {}", width, height, with_commas(kMaxImagePixels)));
  }
  if (outline.cut_short) refuse_image(name, "is cut short");
  if (height == 0 || width == 0) refuse_image(name, kUndecodable);
  if (outline.scans > kMaxJpegScans) {
    refuse_image(name, fmt::format("has {} scans, and the limit is {}", with_commas(outline.scans), kMaxJpegScans));
  }
}

std::optional<Image> decode_whole(std::string_view bytes, const Outline& outline, [[maybe_unused]] Exif exif,
                                  [[maybe_unused]] const std::string& name) {
  if (outline.format == ImageFormat::kJpeg) return decode_jpeg(bytes, {.size = outline.size});
  if (outline.format == ImageFormat::kPng) return decode_png(bytes, outline.size);
#if KEEL_WITH_OPENCV
  return decode_with_opencv(bytes, outline, exif);
#else
  throw InputError(fmt::format("{} is neither JPEG nor PNG, and this build of Keel has no OpenCV.", name),
                   "Build it with scripts/run.sh, scripts/install.sh or -DKEEL_OPENCV=ON, or convert the file.");
#endif
}

}  // namespace

Picture::Picture(std::string bytes, std::string name, Exif exif) : bytes_(std::move(bytes)), name_(std::move(name)) {
  if (bytes_.empty()) refuse_image(name_, "is empty");
  const Outline outline = outline_of(bytes_);
  check_outline(outline, name_);
  if (exif == Exif::kApply) orientation_ = Orientation(outline.exif);
  if (outline.format == ImageFormat::kJpeg && !outline.lossless) {
    size_ = orientation_.turn(outline.size);
    return;
  }
  std::optional<Image> image = decode_whole(bytes_, outline, exif, name_);
  if (!image) refuse_image(name_, kUndecodable);
  image_ = orientation_.turn(*std::move(image));
  size_ = image_.size;
}

Image Picture::pixels(const Box& box) const {
  if (!image_.pixels.empty()) return crop(image_, box);
  std::optional<Image> part = decode_jpeg(bytes_, orientation_.stored_box(box, size_));
  if (!part) refuse_image(name_, kUndecodable);
  return orientation_.turn(*std::move(part));
}

Picture open_image(const fs::path& file, Exif exif) {
  return {read_file(file, kMaxImageFileBytes), file.string(), exif};
}

}  // namespace keel::data

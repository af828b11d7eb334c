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

#if KEEL_WITH_OPENCV
std::optional<Image> decode_part(std::string_view jpeg, const Box& box) { return decode_jpeg(jpeg, box); }

std::optional<Image> decode_whole(std::string_view bytes, const Outline& outline, Exif exif) {
  if (outline.format == ImageFormat::kJpeg) return decode_jpeg(bytes, {.size = outline.size});
  if (outline.format == ImageFormat::kPng) return decode_png(bytes, outline.size);
  return decode_with_opencv(bytes, outline, exif);
}
#else
std::optional<Image> decode_part(std::string_view /*jpeg*/, const Box& /*box*/) { return std::nullopt; }

std::optional<Image> decode_whole(std::string_view /*bytes*/, const Outline& /*outline*/, Exif /*exif*/) {
  return std::nullopt;
}
#endif

}  // namespace

void require_decoder() {
  if (KEEL_WITH_OPENCV) return;
  throw InputError("this build of Keel has no OpenCV, so it cannot read image files.",
                   "Build it with scripts/run.sh, scripts/install.sh or -DKEEL_OPENCV=ON. IDX files and "
                   "data.root=synthetic need none.");
}

Picture::Picture(std::string bytes, std::string name, Exif exif) : bytes_(std::move(bytes)), name_(std::move(name)) {
  require_decoder();
  if (bytes_.empty()) refuse_image(name_, "is empty");
  const Outline outline = outline_of(bytes_);
  check_outline(outline, name_);
  if (exif == Exif::kApply) orientation_ = Orientation(outline.exif);
  if (outline.format == ImageFormat::kJpeg && !outline.lossless) {
    size_ = orientation_.turn(outline.size);
    return;
  }
  std::optional<Image> image = decode_whole(bytes_, outline, exif);
  if (!image) refuse_image(name_, kUndecodable);
  image_ = orientation_.turn(*std::move(image));
  size_ = image_.size;
}

Image Picture::pixels(const Box& box) const {
  if (!image_.pixels.empty()) return crop(image_, box);
  std::optional<Image> part = decode_part(bytes_, orientation_.stored_box(box, size_));
  if (!part) refuse_image(name_, kUndecodable);
  return orientation_.turn(*std::move(part));
}

Picture open_image(const fs::path& file, Exif exif) {
  return {read_file(file, kMaxImageFileBytes), file.string(), exif};
}

}  // namespace keel::data

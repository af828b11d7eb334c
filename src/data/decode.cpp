#include "data/decode.h"

#include <spdlog/fmt/fmt.h>

#include <optional>

#if KEEL_WITH_OPENCV
#include <mutex>
#include <opencv2/core.hpp>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>
#endif

#include "core/files.h"
#include "core/text.h"
#include "data/outline.h"
#include "keel/error.h"

namespace keel::data {
namespace {

[[noreturn]] void refuse_image(const fs::path& file, const std::string& why) {
  throw InputError(fmt::format("{} {}.", file.string(), why), "Replace or remove the file.");
}

#if KEEL_WITH_OPENCV
/// Empty if the bytes cannot be decoded.
cv::Mat decode_bgr(std::string& bytes, Exif exif) {
  static std::once_flag configured;
  std::call_once(configured, [] {
    cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
    cv::setNumThreads(0);  // the loader's workers are the parallelism
  });
  try {
    return cv::imdecode(cv::Mat(1, static_cast<int>(bytes.size()), CV_8U, bytes.data()),
                        cv::IMREAD_COLOR | (exif == Exif::kApply ? 0 : cv::IMREAD_IGNORE_ORIENTATION));
  } catch (const cv::Exception&) {
    return {};
  }
}

std::optional<Image> decode(std::string& bytes, Exif exif) {
  const cv::Mat bgr = decode_bgr(bytes, exif);
  if (bgr.empty() || bgr.type() != CV_8UC3) return std::nullopt;
  Image image({.height = bgr.rows, .width = bgr.cols});
  cv::Mat rgb(bgr.size(), CV_8UC3, image.pixels.data());
  cv::mixChannels(bgr, rgb, {0, 2, 1, 1, 2, 0});
  return image;
}
#else
std::optional<Image> decode(std::string& /*bytes*/, Exif /*exif*/) { return std::nullopt; }
#endif

void stretch_to_8_bits(Image& image, const std::array<int, 3>& bits) {
  for (std::size_t i = 0; i < image.pixels.size(); ++i) {
    const int depth = bits.at(i % kChannels);
    image.pixels[i] = static_cast<std::uint8_t>((image.pixels[i] >> (8 - depth)) * 255 / ((1 << depth) - 1));
  }
}

}  // namespace

void require_decoder() {
  if (KEEL_WITH_OPENCV) return;
  throw InputError(
      "this build of Keel has no OpenCV, so it cannot read image files.",
      "Build it with scripts/run.sh or with -DKEEL_OPENCV=ON. IDX files and data.root=synthetic need none.");
}

Picture::Picture(std::string bytes, std::string name, Exif exif) : name_(std::move(name)) {
  require_decoder();
  const fs::path file = name_;
  if (bytes.empty()) refuse_image(file, "is empty");
  const Outline outline = outline_of(bytes);
  const auto [height, width] = outline.size;
  if (height > 0 && width > kMaxImagePixels / height) {
    refuse_image(
        file, fmt::format("claims {} x {} pixels, and the limit is {}", width, height, with_commas(kMaxImagePixels)));
  }
  if (outline.cut_short) refuse_image(file, "is cut short");
  std::optional<Image> image = decode(bytes, exif);
  if (!image) refuse_image(file, "is damaged, or is not an image");
  if (outline.bits != Outline().bits) stretch_to_8_bits(*image, outline.bits);
  image_ = *std::move(image);
  size_ = image_.size;
  bytes_ = std::move(bytes);
}

Image Picture::pixels(const Box& box) const {
  Image out(box.size);
  for (std::int64_t y = 0; y < box.size.height; ++y) {
    std::copy_n(image_.at(box.top + y, box.left), box.size.width * kChannels, out.at(y));
  }
  return out;
}

Picture open_image(const fs::path& file, Exif exif) { return {read_file(file, kMaxImageFileBytes), file.string(), exif}; }

}  // namespace keel::data

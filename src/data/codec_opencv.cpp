#if KEEL_WITH_OPENCV

#include <algorithm>
#include <mutex>
#include <opencv2/core.hpp>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>
#include <string>

#include "data/codecs.h"
#include "data/tiff_field.h"

namespace keel::data {
namespace {

/// Blue, green, red and maybe alpha. Empty if the bytes cannot be decoded.
cv::Mat opencv_pixels(std::string_view bytes, int flags) {
  static std::once_flag configured;
  std::call_once(configured, [] {
    cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
    cv::setNumThreads(0);  // the loader's workers are the parallelism
  });
  try {
    const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
    return cv::imdecode(cv::_InputArray(data, static_cast<int>(bytes.size())), flags);
  } catch (const cv::Exception&) {
    return {};
  }
}

void divide_by_alpha(cv::Mat& bgra) {
  for (cv::Vec4b& pixel : cv::Mat_<cv::Vec4b>(bgra)) {
    for (int c = 0; c < kChannels; ++c) pixel[c] = pixel[3] == 0 ? 0 : std::min(pixel[c] * 255 / pixel[3], 255);
  }
}

/// Pillow gives the colours without their alpha. libtiff multiplies them by it, unless the file says that they are.
cv::Mat tiff_pixels(std::string_view bytes, int flags) {
  constexpr char kMultiplied = 1;
  constexpr char kSeparate = 2;
  const TiffField alpha = tiff_field(bytes, TiffTag::kExtraSamples).value_or(TiffField{});
  if (alpha.value == kSeparate) {
    std::string relabelled(bytes);
    relabelled[alpha.low_byte] = kMultiplied;
    return opencv_pixels(relabelled, flags);
  }
  if (alpha.value == kMultiplied) {
    cv::Mat bgra = opencv_pixels(bytes, cv::IMREAD_UNCHANGED);
    if (bgra.type() == CV_16UC4) bgra.convertTo(bgra, CV_8U, 1.0 / 257);
    if (bgra.type() == CV_8UC4) {
      divide_by_alpha(bgra);
      return bgra;
    }
  }
  return opencv_pixels(bytes, flags);
}

void stretch_to_8_bits(Image& image, const std::array<int, 3>& bits) {
  for (std::size_t i = 0; i < image.pixels.size(); ++i) {
    const int depth = bits.at(i % kChannels);
    image.pixels[i] = static_cast<std::uint8_t>((image.pixels[i] >> (8 - depth)) * 255 / ((1 << depth) - 1));
  }
}

}  // namespace

std::optional<Image> decode_with_opencv(std::string_view bytes, const Outline& outline, Exif exif) {
  const bool turns = exif == Exif::kApply && outline.exif.empty();
  const int flags = cv::IMREAD_COLOR | (turns ? 0 : cv::IMREAD_IGNORE_ORIENTATION);
  const cv::Mat bgr = outline.format == ImageFormat::kTiff ? tiff_pixels(bytes, flags) : opencv_pixels(bytes, flags);
  if (bgr.empty() || bgr.depth() != CV_8U || bgr.channels() < kChannels) return std::nullopt;
  Image image({.height = bgr.rows, .width = bgr.cols});
  cv::Mat rgb(bgr.size(), CV_8UC3, image.pixels.data());
  cv::mixChannels(bgr, rgb, {0, 2, 1, 1, 2, 0});
  if (outline.bits != Outline().bits) stretch_to_8_bits(image, outline.bits);
  return image;
}

}  // namespace keel::data

#endif

// Decodes BMP, GIF, PNM, TIFF and WebP with OpenCV, and corrects it where it differs from Pillow.
#include "data/codecs/codecs.h"

#if KEEL_WITH_OPENCV

#include <algorithm>
#include <mutex>
#include <opencv2/core.hpp>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>

namespace keel::data {
namespace {

/// Gives blue, green, red and maybe alpha. Empty if the bytes cannot be decoded.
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

/// Pillow gives the colours without their alpha. libtiff multiplies them by it, unless the file says that they are,
/// and OpenCV shows the background through a GIF.
cv::Mat colours_without_alpha(const ImageFile& file) {
  constexpr int kFlags = cv::IMREAD_COLOR | cv::IMREAD_IGNORE_ORIENTATION;
  if (const std::optional<std::size_t> flag = gif_transparency_flag(file.bytes)) {
    std::string opaque = file.bytes;
    --opaque[*flag];
    return opencv_pixels(opaque, kFlags);
  }
  const TiffField alpha = file.header.extra_samples;
  if (alpha.value == kStraightAlpha) {
    std::string relabelled = file.bytes;
    relabelled[alpha.low_byte] = kPremultipliedAlpha;
    return opencv_pixels(relabelled, kFlags);
  }
  cv::Mat bgra = alpha.value == kPremultipliedAlpha ? opencv_pixels(file.bytes, cv::IMREAD_UNCHANGED) : cv::Mat();
  if (bgra.type() == CV_16UC4) bgra.convertTo(bgra, CV_8U, 1.0 / 257);
  if (bgra.type() != CV_8UC4) return opencv_pixels(file.bytes, kFlags);
  for (cv::Vec4b& pixel : cv::Mat_<cv::Vec4b>(bgra)) {
    for (int c = 0; c < kChannels; ++c) pixel[c] = pixel[3] == 0 ? 0 : std::min(pixel[c] * 255 / pixel[3], 255);
  }
  return bgra;
}

/// Copies the samples into the channel order of a Raster.
template <class Value>
std::vector<Value> samples_of(cv::Mat stored, int channels) {
  constexpr std::array kFromBgra{2, 0, 1, 1, 0, 2, 3, 3};
  constexpr std::array kFromGrey{0, 0};
  if (stored.depth() != cv::DataType<Value>::depth) stored.convertTo(stored, cv::DataType<Value>::depth);
  std::vector<Value> samples(stored.total() * channels);
  cv::Mat to(stored.size(), CV_MAKETYPE(stored.depth(), channels), samples.data());
  cv::mixChannels(&stored, 1, &to, 1, channels == 1 ? kFromGrey.data() : kFromBgra.data(), channels);
  return samples;
}

}  // namespace

Raster decode_raster_with_opencv(const ImageFile& file) {
  const auto& [bytes, name, header] = file;
  cv::Mat stored = opencv_pixels(bytes, cv::IMREAD_UNCHANGED);
  if (stored.empty() || stored.channels() == 2) file.refuse();
  const bool is_deep = header.depth != Depth::kByte;
  if (is_deep && header.white_is_zero) {
    stored.convertTo(stored, stored.depth() == CV_16U ? CV_16U : CV_32F, -1, stored.depth() == CV_16U ? 65535 : 0);
  }
  // Alpha that is nowhere above zero is padding, as browsers take it in a BMP.
  const bool has_alpha =
      header.transparent && stored.channels() == 4 && (header.format != ImageFormat::kBmp || cv::sum(stored)[3] > 0);
  const int channels = has_alpha ? 4 : std::min(stored.channels(), 3);
  // libtiff leaves deep samples as they are. It multiplies those of 8 bits by their alpha if they are not yet.
  const std::int64_t alpha = header.extra_samples.value;
  Raster raster{.size = {.height = stored.rows, .width = stored.cols},
                .channels = channels,
                .premultiplied = alpha == kPremultipliedAlpha || (alpha == kStraightAlpha && !is_deep)};
  if (stored.depth() == CV_8U) {
    raster.samples = samples_of<std::uint8_t>(stored, channels);
  } else if (stored.depth() == CV_16U) {
    raster.samples = samples_of<std::uint16_t>(stored, channels);
  } else {
    raster.samples = samples_of<float>(stored, channels);
  }
  return raster;
}

Image decode_with_opencv(const ImageFile& file) {
  const cv::Mat bgr = colours_without_alpha(file);
  if (bgr.empty() || bgr.depth() != CV_8U || bgr.channels() < kChannels) file.refuse();
  Image image({.height = bgr.rows, .width = bgr.cols});
  cv::Mat rgb(bgr.size(), CV_8UC3, image.pixels.data());
  cv::mixChannels(bgr, rgb, {0, 2, 1, 1, 2, 0});
  if (file.header.bits == ImageHeader().bits) return image;
  for (std::size_t i = 0; i < image.pixels.size(); ++i) {
    const int bits = file.header.bits.at(i % kChannels);
    image.pixels[i] = static_cast<std::uint8_t>((image.pixels[i] >> (8 - bits)) * 255 / ((1 << bits) - 1));
  }
  return image;
}

}  // namespace keel::data

#else

keel::data::Image keel::data::decode_with_opencv(const ImageFile& file) {
  throw InputError(file.name + " is neither JPEG nor PNG, and this build of Keel has no OpenCV.",
                   "Build it with scripts/run.sh, scripts/install.sh or -DKEEL_OPENCV=ON, or convert the file.");
}

keel::data::Raster keel::data::decode_raster_with_opencv(const ImageFile& file) {
  return {.size = decode_with_opencv(file).size};  // which throws
}

#endif

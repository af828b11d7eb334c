#include "data/encode.h"

#include <spdlog/fmt/fmt.h>

#include <vector>

#if KEEL_WITH_OPENCV
#include <opencv2/core.hpp>
#include <opencv2/imgcodecs.hpp>
#endif

#include "data/decode.h"
#include "keel/error.h"

namespace keel::data {
namespace {

/// PNG has no quality.
std::string encode_as(const Image& image, const std::string& extension, [[maybe_unused]] int quality) {
  require_decoder();
  std::vector<std::uint8_t> bytes;
#if KEEL_WITH_OPENCV
  cv::Mat bgr(static_cast<int>(image.size.height), static_cast<int>(image.size.width), CV_8UC3);
  for (std::size_t i = 0; i < image.pixels.size(); i += kChannels) {
    std::reverse_copy(image.pixels.data() + i, image.pixels.data() + i + kChannels, bgr.data + i);
  }
  try {
    cv::imencode(extension, bgr, bytes,
                 quality > 0 ? std::vector<int>{cv::IMWRITE_JPEG_QUALITY, quality} : std::vector<int>());
  } catch (const cv::Exception&) {
    bytes.clear();
  }
#endif
  if (bytes.empty()) {
    throw InputError(
        fmt::format("{} x {} pixels do not fit a {} file.", image.size.width, image.size.height, extension),
        "Choose a smaller size.");
  }
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::string encode_png(const Image& image) { return encode_as(image, ".png", 0); }

std::string encode_jpeg(const Image& image, int quality) { return encode_as(image, ".jpg", quality); }

}  // namespace keel::data

#include "support/images.h"

#include <zlib.h>

#include <random>
#if KEEL_WITH_OPENCV
#include <opencv2/imgcodecs.hpp>
#endif

#include "core/random.h"
#include "data/codecs/codecs.h"

namespace keel::test {

data::Image noise_image(ImageSize size, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  data::Image image(size);
  for (std::uint8_t& value : image.pixels) value = static_cast<std::uint8_t>(engine());
  return image;
}

#if KEEL_WITH_OPENCV
void skip_without_opencv() {}

std::string encoded(const data::Image& image, const std::string& extension) {
  std::vector<std::uint8_t> bgr = image.pixels;
  for (std::size_t i = 0; i < bgr.size(); i += data::kChannels) std::swap(bgr[i], bgr[i + 2]);
  const cv::Mat matrix(static_cast<int>(image.size.height), static_cast<int>(image.size.width), CV_8UC3, bgr.data());
  std::vector<std::uint8_t> bytes;
  cv::imencode(extension, matrix, bytes);
  return {bytes.begin(), bytes.end()};
}
#else
void skip_without_opencv() { skip_test("this build has no OpenCV"); }

std::string encoded(const data::Image& image, const std::string& extension) {
  if (extension == ".png") return data::encode_png(image);
  if (extension != ".jpg") skip_without_opencv();
  return data::encode_jpeg(image, 95);
}
#endif

void write_classes(const TempFolder& folder, const fs::path& split, const std::vector<std::string>& classes,
                   std::int64_t per_class) {
  for (const std::string& name : classes) {
    const std::size_t bright = static_cast<unsigned char>(name.front()) % data::kChannels;
    for (std::int64_t i = 0; i < per_class; ++i) {
      const fs::path file = split / name / (std::to_string(i) + ".png");
      data::Image image = noise_image({.height = 40 + (i % 3), .width = 48}, hash_text(0, file.string()));
      for (std::size_t at = 0; at < image.pixels.size(); ++at) {
        image.pixels[at] = (image.pixels[at] / 2) + (at % data::kChannels == bright ? 100 : 0);
      }
      folder.write(file, encoded(image, ".png"));
    }
  }
}

std::string idx_bytes(const std::vector<std::uint32_t>& shape, std::string_view values) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.size())};
  for (const std::uint32_t size : shape) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(size >> shift);
  }
  return bytes.append(values);
}

std::string gzipped(std::string_view bytes) {
  const TempFolder folder;
  gzFile file = gzopen((folder / "x.gz").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return contents(folder / "x.gz");
}

}  // namespace keel::test

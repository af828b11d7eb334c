#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

#include "data/image.h"
#include "data/orientation.h"

namespace keel::data {

inline constexpr std::int64_t kMaxImageFileBytes = std::int64_t{512} * 1024 * 1024;
inline constexpr std::int64_t kMaxImagePixels = 200'000'000;
/// Each scan of a progressive JPEG is a pass over the whole image, and takes only a few bytes. Encoders write about 10.
inline constexpr std::int64_t kMaxJpegScans = 100;

enum class Exif : bool { kIgnore, kApply };

/// An image whose size is known, and of which only the part that is wanted need be decoded.
class Picture {
 public:
  explicit Picture(Image image) : size_(image.size), image_(std::move(image)) {}
  /// The format is taken from the bytes; errors call them `name`. Throws InputError if they are no image, cut short or
  /// beyond the limits.
  Picture(std::string bytes, std::string name, Exif exif);

  [[nodiscard]] ImageSize size() const { return size_; }
  /// The bytes of its file; none if it was made from pixels.
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

  /// The box must lie inside size(). Throws InputError if the image is damaged, which does not depend on the box.
  [[nodiscard]] Image pixels(const Box& box) const;
  [[nodiscard]] Image pixels() const { return pixels({.size = size_}); }

 private:
  std::string bytes_;
  std::string name_;
  ImageSize size_;
  /// Empty for a JPEG, which is decoded when a part is wanted.
  Image image_;
  Orientation orientation_;
};

/// Throws InputError.
Picture open_image(const std::filesystem::path& file, Exif exif);

}  // namespace keel::data

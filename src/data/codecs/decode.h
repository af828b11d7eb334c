#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "data/codecs/image_header.h"
#include "data/codecs/orientation.h"
#include "data/codecs/viewing.h"
#include "data/image.h"

namespace keel::data {

inline constexpr std::int64_t kMaxImageFileBytes = std::int64_t{512} * 1024 * 1024;
inline constexpr std::int64_t kMaxImagePixels = 200'000'000;
/// Each scan of a progressive JPEG is a pass over the whole image, and takes only a few bytes. Encoders write about 10.
inline constexpr std::int64_t kMaxJpegScans = 100;

struct Raster;

/// An image whose size is known, and of which only the part that is wanted need be decoded.
class Picture {
 public:
  explicit Picture(Image image) : header_{.size = image.size}, image_(std::move(image)) {}
  /// The format is taken from the bytes; errors call them `name`. Throws InputError if they are no image, cut short or
  /// beyond the limits.
  Picture(std::string bytes, std::string name, const Viewing& viewing = {});

  /// Decides its size and its pixels from now on.
  void view_as(const Viewing& viewing) { viewing_ = viewing; }

  [[nodiscard]] ImageSize size() const { return orientation().turn(header_.size); }
  [[nodiscard]] Depth depth() const { return header_.depth; }
  /// The bytes of its file; none if it was made from pixels.
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

  /// The box must lie inside size(). Throws InputError if the image is damaged, which does not depend on the box.
  [[nodiscard]] Image pixels(const Box& box) const;
  [[nodiscard]] Image pixels() const { return pixels({.size = size()}); }

  /// As value_range(), and empty for an image of 8 bits. Throws InputError if the image is damaged.
  [[nodiscard]] std::optional<Levels> values() const;

 private:
  [[nodiscard]] Orientation orientation() const { return Orientation(viewing_.upright ? header_.orientation : 1); }
  [[nodiscard]] Image stored_pixels(const Box& box) const;
  [[nodiscard]] Image decode_opaque(const Box& box) const;
  [[nodiscard]] Raster decode_raster() const;
  [[nodiscard]] Levels levels_of(const Raster& raster) const;

  std::string bytes_;
  std::string name_;
  ImageHeader header_;
  Viewing viewing_;
  /// As stored. Empty if the file is decoded when a part is wanted.
  Image image_;
};

/// Throws InputError.
Picture open_image(const std::filesystem::path& file, const Viewing& viewing = {});

}  // namespace keel::data

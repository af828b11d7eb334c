// Decodes an image file of any format into the 8-bit colours that a viewer shows.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "data/codecs/image_header.h"
#include "data/codecs/raster.h"

namespace keel::data {

inline constexpr std::int64_t kMaxImageFileBytes = std::int64_t{512} * 1024 * 1024;
inline constexpr std::int64_t kMaxImagePixels = 200'000'000;
/// Each scan of a progressive JPEG is a pass over the whole image, and takes only a few bytes. Encoders write about 10.
inline constexpr std::int64_t kMaxJpegScans = 100;

struct DecodeOptions {
  /// From data.exif, data.alpha and data.levels.
  static DecodeOptions of(const DataSettings& data);

  /// Turns and mirrors the image as its EXIF orientation says.
  bool upright = true;
  /// Blends transparent pixels onto mid-grey. Otherwise they have the colour that is stored for them.
  bool blends_alpha = true;
  /// If empty, each image has the levels that suit it alone.
  std::optional<Levels> levels;
};

struct ImageFile {
  /// Throws the InputError that reports the file as damaged.
  [[noreturn]] void refuse(std::string_view why = "is damaged, or is not an image in a format that Keel reads") const;

  std::string bytes;
  std::string name;
  ImageHeader header;
};

/// An image whose size is known, and of which only the part that is wanted need be decoded, like Pillow's Image.open.
class LazyImage {
 public:
  /// Pixels in memory serve wherever a file would.
  LazyImage(Image image) : file_{.header = {.size = image.size}}, image_(std::move(image)) {}
  /// The format is taken from the bytes; errors call them `name`. Throws InputError if they are no image, cut short or
  /// beyond the limits.
  LazyImage(std::string bytes, std::string name, const DecodeOptions& options = {});

  /// The options decide its size and its pixels from now on.
  void set_options(const DecodeOptions& options) { options_ = options; }

  [[nodiscard]] ImageSize size() const { return oriented_size(file_.header.size, orientation()); }
  [[nodiscard]] Depth depth() const { return file_.header.depth; }
  /// The bytes of its file; none if it was made from pixels.
  [[nodiscard]] const std::string& bytes() const { return file_.bytes; }

  /// The box must lie inside size(). Throws InputError if the image is damaged, which does not depend on the box.
  [[nodiscard]] Image pixels(const Box& box) const;
  [[nodiscard]] Image pixels() const { return pixels({.size = size()}); }

  /// As value_range(), and empty for an image of 8 bits. Throws InputError if the image is damaged.
  [[nodiscard]] std::optional<Levels> values() const;

 private:
  [[nodiscard]] std::int64_t orientation() const { return options_.upright ? file_.header.orientation : 1; }

  ImageFile file_;
  DecodeOptions options_;
  /// The pixels as they are stored. Empty if the file is decoded when a part is wanted.
  Image image_;
};

/// Throws InputError.
LazyImage open_image(const std::filesystem::path& file, const DecodeOptions& options = {});

}  // namespace keel::data

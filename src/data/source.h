// Labelled images, however they are stored.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/random.h"
#include "data/codecs/decode.h"

namespace keel::data {

/// A fixed list of images. Any thread may call any of this.
class Source {
 public:
  virtual ~Source() = default;

  [[nodiscard]] virtual std::int64_t size() const = 0;
  [[nodiscard]] virtual std::int64_t label(std::int64_t index) const = 0;
  /// Reads the image's bytes. Throws InputError if they cannot be read, or are plainly damaged.
  [[nodiscard]] virtual Picture open(std::int64_t index) const = 0;
  /// Where a user finds the image.
  [[nodiscard]] virtual std::string name(std::int64_t index) const { return "image " + std::to_string(index); }
  /// The same for copies of an image, and 0 for one that cannot be read. The first call may read from all of them.
  [[nodiscard]] virtual std::uint64_t digest(std::int64_t index) const {
    const Image image = load(index);
    return hash_text(image.size.width, {reinterpret_cast<const char*>(image.pixels.data()), image.pixels.size()});
  }

  /// All its pixels. Throws InputError if the image is damaged.
  [[nodiscard]] Image load(std::int64_t index) const { return open(index).pixels(); }
};

/// One part of a data set, such as its training images.
struct Split {
  std::shared_ptr<const Source> images;
  /// By label.
  std::vector<std::string> class_names;
  /// Changes with the list of images, but not with the place where the data set lies.
  std::uint64_t fingerprint = 0;
  /// Whether the data set states the numbers of its classes, and not their names.
  bool numbered = false;
  /// The first of the files that were passed over.
  std::vector<std::string> skipped;
  /// All of them. In an archive, each member that is no file and leads to none inside it.
  std::vector<std::string> dead_links;
  /// For the log: where the images are, and what labels them.
  std::string origin;
};

}  // namespace keel::data

// Labelled images, however they are stored.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/image.h"

namespace keel::data {

/// A fixed list of images. Any thread may call any of this.
class Source {
 public:
  virtual ~Source() = default;

  [[nodiscard]] virtual std::int64_t size() const = 0;
  [[nodiscard]] virtual std::int64_t label(std::int64_t index) const = 0;
  /// Throws InputError if the image is damaged.
  [[nodiscard]] virtual Image load(std::int64_t index) const = 0;
};

/// One part of a data set, such as its training images.
struct Split {
  std::shared_ptr<const Source> images;
  /// By label.
  std::vector<std::string> class_names;
  /// Changes with the list of images, but not with the place where the data set lies.
  std::uint64_t fingerprint = 0;
};

}  // namespace keel::data

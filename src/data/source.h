// The interface to labelled images, however they are stored. A Source is what PyTorch calls a map-style dataset. The
// functions below make those that have no files of their own: subsets of another, and noise.
#pragma once

#include <memory>

#include "core/random.h"
#include "data/codecs/decode.h"

namespace keel::data {

/// A fixed list of images. Any thread may call any of this.
class Source {
 public:
  virtual ~Source() = default;

  [[nodiscard]] virtual std::int64_t size() const = 0;
  /// The image's one class. A multi-label source calls refuse_one_label instead.
  [[nodiscard]] virtual std::int64_t label(std::int64_t index) const = 0;
  /// Whether an image may have any number of classes, also none.
  [[nodiscard]] virtual bool is_multi_label() const { return false; }
  /// The image's classes in ascending order, for either kind of source.
  [[nodiscard]] virtual std::vector<std::int64_t> labels(std::int64_t index) const { return {label(index)}; }
  /// Reads the image's bytes. Throws InputError if they cannot be read, or are plainly damaged.
  [[nodiscard]] virtual LazyImage open(std::int64_t index) const = 0;
  /// Where a user finds the image.
  [[nodiscard]] virtual std::string name(std::int64_t index) const { return "image " + std::to_string(index); }
  /// A hash of the image's content, or 0 if it cannot be read. The first call may read from all the images.
  [[nodiscard]] virtual std::uint64_t digest(std::int64_t index) const {
    const Image image = load(index);
    return hash_text(image.size.width, {reinterpret_cast<const char*>(image.pixels.data()), image.pixels.size()});
  }

  /// Decodes the whole image. Throws InputError if the image is damaged.
  [[nodiscard]] Image load(std::int64_t index) const { return open(index).pixels(); }

 protected:
  /// Throws InputError.
  [[noreturn]] static std::int64_t refuse_one_label();
};

/// One part of a data set, such as its training images.
struct Split {
  [[nodiscard]] std::int64_t size() const { return images ? images->size() : 0; }

  std::shared_ptr<const Source> images;
  /// By label.
  std::vector<std::string> class_names;
  /// Changes with the list of images, but not with the place where the data set lies.
  std::uint64_t fingerprint = 0;
  /// Whether the data set states the numbers of its classes, and not their names.
  bool numbered = false;
  /// The first of the files that were passed over.
  std::vector<std::string> skipped;
  /// All the dead links. In an archive, that is each member that is no file and leads to none inside it.
  std::vector<std::string> dead_links;
  /// For the log: where the images are, and what labels them.
  std::string origin;
};

/// How many of the images each of that many classes has.
std::vector<std::int64_t> count_by_class(const Source& images, std::size_t classes);

/// The images whose mark is `marked`. The rest of the split stays as it is.
Split subset(Split split, const std::vector<bool>& marks, bool marked);

/// At most that many of the images, evenly spaced.
std::shared_ptr<const Source> even_subset(const std::shared_ptr<const Source>& images, std::int64_t most);

/// All the images, with each label i replaced by `labels[i]`.
std::shared_ptr<const Source> map_labels(const std::shared_ptr<const Source>& images, std::vector<std::int64_t> labels);

/// The same images and labels in a multi-label source.
std::shared_ptr<const Source> as_multi_label(const std::shared_ptr<const Source>& images);

/// Noise, for measuring speed. Each image and its label are a pure function of the index.
std::shared_ptr<const Source> synthetic_images(std::int64_t count, ImageSize size, std::int64_t classes);

}  // namespace keel::data

#include "data/source.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "keel/error.h"

namespace keel::data {
namespace {

struct Subset final : Source {
  explicit Subset(std::shared_ptr<const Source> images)
      : whole(std::move(images)), multi_label(whole && whole->is_multi_label()) {}

  static std::shared_ptr<Subset> all_of(const std::shared_ptr<const Source>& images) {
    auto all = std::make_shared<Subset>(images);
    all->indices.resize(images->size());
    std::iota(all->indices.begin(), all->indices.end(), 0);
    return all;
  }

  [[nodiscard]] std::int64_t size() const override { return std::ssize(indices); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override {
    return multi_label ? refuse_one_label() : mapped(whole->label(indices[index]));
  }
  [[nodiscard]] bool is_multi_label() const override { return multi_label; }
  [[nodiscard]] std::vector<std::int64_t> labels(std::int64_t index) const override {
    std::vector<std::int64_t> own = whole->labels(indices[index]);
    for (std::int64_t& one : own) one = mapped(one);
    std::ranges::sort(own);
    own.erase(std::unique(own.begin(), own.end()), own.end());
    return own;
  }
  [[nodiscard]] LazyImage open(std::int64_t index) const override { return whole->open(indices[index]); }
  [[nodiscard]] std::string name(std::int64_t index) const override { return whole->name(indices[index]); }
  [[nodiscard]] std::uint64_t digest(std::int64_t index) const override { return whole->digest(indices[index]); }

  [[nodiscard]] std::int64_t mapped(std::int64_t old) const { return new_labels.empty() ? old : new_labels[old]; }

  std::shared_ptr<const Source> whole;
  bool multi_label;
  std::vector<std::uint32_t> indices;
  /// By the label in the whole, or empty to keep that.
  std::vector<std::int64_t> new_labels;
};

class Noise final : public Source {
 public:
  Noise(std::int64_t count, ImageSize size, std::int64_t classes) : count_(count), size_(size), classes_(classes) {}

  [[nodiscard]] std::int64_t size() const override { return count_; }

  [[nodiscard]] std::int64_t label(std::int64_t index) const override {
    return Random(Purpose::kSynthetic, make_key(index, 0)).below(classes_);
  }

  [[nodiscard]] LazyImage open(std::int64_t index) const override {
    Image image(size_);
    Random random(Purpose::kSynthetic, make_key(index, 1));
    for (std::size_t at = 0; at < image.pixels.size(); at += sizeof(std::uint64_t)) {
      const std::uint64_t bits = random.bits();
      std::memcpy(&image.pixels[at], &bits, std::min(sizeof(bits), image.pixels.size() - at));
    }
    return LazyImage(std::move(image));
  }

 private:
  std::int64_t count_;
  ImageSize size_;
  std::int64_t classes_;
};

}  // namespace

std::int64_t Source::refuse_one_label() {
  throw InputError("the data has several labels for an image, and this needs exactly one.",
                   "Use data with one label for each image.");
}

std::vector<std::int64_t> count_by_class(const Source& images, std::size_t classes) {
  std::vector<std::int64_t> totals(classes);
  for (std::int64_t i = 0; i < images.size(); ++i) {
    for (const std::int64_t label : images.labels(i)) ++totals[label];
  }
  return totals;
}

Split subset(Split split, const std::vector<bool>& marks, bool marked) {
  const auto part = std::make_shared<Subset>(split.images);
  for (std::int64_t i = 0; i < split.size(); ++i) {
    if (marks[i] == marked) part->indices.push_back(i);
  }
  split.images = part;
  return split;
}

std::shared_ptr<const Source> even_subset(const std::shared_ptr<const Source>& images, std::int64_t most) {
  if (images->size() <= most) return images;
  const auto some = std::make_shared<Subset>(images);
  for (std::int64_t i = 0; i < most; ++i) some->indices.push_back(i * images->size() / most);
  return some;
}

std::shared_ptr<const Source> map_labels(const std::shared_ptr<const Source>& images,
                                         std::vector<std::int64_t> labels) {
  const auto all = Subset::all_of(images);
  all->new_labels = std::move(labels);
  return all;
}

std::shared_ptr<const Source> as_multi_label(const std::shared_ptr<const Source>& images) {
  if (!images || images->is_multi_label()) return images;
  const auto all = Subset::all_of(images);
  all->multi_label = true;
  return all;
}

std::shared_ptr<const Source> synthetic_images(std::int64_t count, ImageSize size, std::int64_t classes) {
  return std::make_shared<Noise>(count, size, classes);
}

}  // namespace keel::data

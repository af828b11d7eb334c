#include "data/source.h"

#include <cstring>
#include <numeric>

namespace keel::data {
namespace {

struct Subset final : Source {
  explicit Subset(std::shared_ptr<const Source> images) : whole(std::move(images)) {}

  [[nodiscard]] std::int64_t size() const override { return std::ssize(indices); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override {
    return labels.empty() ? whole->label(indices[index]) : labels[whole->label(indices[index])];
  }
  [[nodiscard]] LazyImage open(std::int64_t index) const override { return whole->open(indices[index]); }
  [[nodiscard]] std::string name(std::int64_t index) const override { return whole->name(indices[index]); }
  [[nodiscard]] std::uint64_t digest(std::int64_t index) const override { return whole->digest(indices[index]); }

  std::shared_ptr<const Source> whole;
  std::vector<std::uint32_t> indices;
  /// By the label in the whole, or empty to keep that.
  std::vector<std::int64_t> labels;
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

std::vector<std::int64_t> count_by_class(const Source& images, std::size_t classes) {
  std::vector<std::int64_t> totals(classes);
  for (std::int64_t i = 0; i < images.size(); ++i) ++totals[images.label(i)];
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
  const auto all = std::make_shared<Subset>(images);
  all->indices.resize(images->size());
  std::iota(all->indices.begin(), all->indices.end(), 0);
  all->labels = std::move(labels);
  return all;
}

std::shared_ptr<const Source> synthetic_images(std::int64_t count, ImageSize size, std::int64_t classes) {
  return std::make_shared<Noise>(count, size, classes);
}

}  // namespace keel::data

#include "data/source.h"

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

}  // namespace keel::data

#include "data/subsets.h"

#include "core/random.h"

namespace keel::data {
namespace {

class Subset final : public Source {
 public:
  explicit Subset(std::shared_ptr<const Source> whole) : whole_(std::move(whole)) {}

  void add(std::int64_t index) { indices_.push_back(static_cast<std::uint32_t>(index)); }

  [[nodiscard]] std::int64_t size() const override { return std::ssize(indices_); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return whole_->label(indices_[index]); }
  [[nodiscard]] Picture open(std::int64_t index) const override { return whole_->open(indices_[index]); }
  [[nodiscard]] std::string name(std::int64_t index) const override { return whole_->name(indices_[index]); }

 private:
  std::shared_ptr<const Source> whole_;
  std::vector<std::uint32_t> indices_;
};

}  // namespace

std::shared_ptr<const Source> thin_out(const std::shared_ptr<const Source>& images, std::int64_t most) {
  if (images->size() <= most) return images;
  const auto some = std::make_shared<Subset>(images);
  for (std::int64_t i = 0; i < most; ++i) some->add(i * images->size() / most);
  return some;
}

std::vector<std::int64_t> count_by_class(const Source& images, std::size_t classes) {
  std::vector<std::int64_t> totals(classes);
  for (std::int64_t i = 0; i < images.size(); ++i) ++totals[images.label(i)];
  return totals;
}

std::pair<Split, Split> hold_out(const Split& split, double share) {
  const Source& images = *split.images;
  const std::vector<std::int64_t> totals = count_by_class(images, split.class_names.size());
  const auto kept = std::make_shared<Subset>(split.images);
  const auto held = std::make_shared<Subset>(split.images);
  std::vector<std::int64_t> seen(totals.size());
  for (std::int64_t i = 0; i < images.size(); ++i) {
    const std::int64_t label = images.label(i);
    const std::int64_t rank = permute(seen[label]++, totals[label], make_key(Purpose::kHoldout, label));
    const auto quota = static_cast<std::int64_t>((share * static_cast<double>(totals[label])) + 1e-9);
    (rank < quota ? held : kept)->add(i);
  }
  std::pair<Split, Split> parts{split, {.images = held, .class_names = split.class_names, .numbered = split.numbered}};
  parts.first.images = kept;
  return parts;
}

}  // namespace keel::data

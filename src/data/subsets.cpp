#include "data/subsets.h"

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
  [[nodiscard]] std::uint64_t digest(std::int64_t index) const override { return whole_->digest(indices_[index]); }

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

Split part_of(const Split& split, const std::vector<bool>& marks, bool marked) {
  const auto part = std::make_shared<Subset>(split.images);
  for (std::int64_t i = 0; i < split.images->size(); ++i) {
    if (marks[i] == marked) part->add(i);
  }
  Split result = split;
  result.images = part;
  return result;
}

}  // namespace keel::data

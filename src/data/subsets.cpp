#include "data/subsets.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <map>
#include <optional>

#include "core/random.h"
#include "core/text.h"
#include "keel/error.h"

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

class Relabelled final : public Source {
 public:
  Relabelled(std::shared_ptr<const Source> whole, std::vector<std::int64_t> labels)
      : whole_(std::move(whole)), labels_(std::move(labels)) {}

  [[nodiscard]] std::int64_t size() const override { return whole_->size(); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return labels_[whole_->label(index)]; }
  [[nodiscard]] Picture open(std::int64_t index) const override { return whole_->open(index); }
  [[nodiscard]] std::string name(std::int64_t index) const override { return whole_->name(index); }

 private:
  std::shared_ptr<const Source> whole_;
  /// By the label in the whole.
  std::vector<std::int64_t> labels_;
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

bool are_only_numbers(const std::vector<std::string>& class_names) {
  for (std::size_t label = 0; label < class_names.size(); ++label) {
    if (class_names[label] != std::to_string(label)) return false;
  }
  return true;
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

std::shared_ptr<const Source> relabel(const Split& split, const std::vector<std::string>& class_names,
                                      const std::filesystem::path& place, std::string_view owner) {
  std::map<std::string_view, std::int64_t> by_name;
  for (std::int64_t label = 0; label < std::ssize(class_names); ++label) by_name.emplace(class_names[label], label);

  const std::vector<std::int64_t> totals = count_by_class(*split.images, split.class_names.size());
  std::vector<std::int64_t> labels(totals.size());
  std::vector<std::string> unknown;
  std::optional<std::int64_t> moved;
  for (std::int64_t label = 0; label < std::ssize(totals); ++label) {
    if (totals[label] == 0) continue;
    if (const auto found = by_name.find(split.class_names[label]); found == by_name.end()) {
      unknown.push_back(split.class_names[label]);
    } else {
      labels[label] = found->second;
      if (found->second != label && !moved) moved = label;
    }
  }
  const bool lacks_names = split.numbered && are_only_numbers(split.class_names);
  const bool goes_by_number = lacks_names || (split.numbered && are_only_numbers(class_names));
  const bool numbers_fit = totals.size() <= class_names.size();
  if (lacks_names && numbers_fit && unknown.empty() && moved) {
    throw InputError(fmt::format("class {0} of {1} may be the class of {2} that is named {0}, or the one in place {0}, "
                                 "which is named {3}.",
                                 *moved, place.string(), owner, class_names[*moved]),
                     std::string(kNameTheClasses));
  }
  if (unknown.empty()) return std::make_shared<Relabelled>(split.images, std::move(labels));
  if (goes_by_number && numbers_fit) return split.images;
  if (goes_by_number) {
    throw InputError(fmt::format("{} has the class number {}, but {} has only {}.", place.string(), totals.size() - 1,
                                 owner, count_of(std::ssize(class_names), "class", "classes")),
                     "Number the classes from 0, or give their names.");
  }
  std::ranges::sort(unknown);
  throw InputError(fmt::format("{} has {} that {} does not have: {}.", place.string(),
                               count_of(std::ssize(unknown), "class", "classes"), owner, list_some(unknown)),
                   fmt::format("Rename or remove them. The classes of {} are {}.", owner, list_some(class_names, 5)));
}

}  // namespace keel::data

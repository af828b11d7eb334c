#include "data/subsets.h"

#include <spdlog/fmt/fmt.h>

#include <map>
#include <set>

#include "core/random.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::data {
namespace {

class View final : public Source {
 public:
  explicit View(std::shared_ptr<const Source> whole) : whole_(std::move(whole)) {}

  void add(std::int64_t index, std::int64_t label) { items_.emplace_back(index, label); }

  [[nodiscard]] std::int64_t size() const override { return std::ssize(items_); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return items_[index].second; }
  [[nodiscard]] Picture open(std::int64_t index) const override { return whole_->open(items_[index].first); }

 private:
  std::shared_ptr<const Source> whole_;
  std::vector<std::pair<std::int64_t, std::int64_t>> items_;
};

}  // namespace

std::pair<Split, Split> hold_out(const Split& split, double share) {
  const Source& images = *split.images;
  std::vector<std::int64_t> totals(split.class_names.size());
  for (std::int64_t i = 0; i < images.size(); ++i) ++totals[images.label(i)];

  const auto kept = std::make_shared<View>(split.images);
  const auto held = std::make_shared<View>(split.images);
  std::vector<std::int64_t> seen(totals.size());
  for (std::int64_t i = 0; i < images.size(); ++i) {
    const std::int64_t label = images.label(i);
    const std::int64_t rank = permute(seen[label]++, totals[label], make_key(Purpose::kHoldout, label));
    const auto quota = static_cast<std::int64_t>((share * static_cast<double>(totals[label])) + 1e-9);
    (rank < quota ? held : kept)->add(i, label);
  }
  return {{.images = kept, .class_names = split.class_names}, {.images = held, .class_names = split.class_names}};
}

std::shared_ptr<const Source> relabel(const Split& split, const std::vector<std::string>& class_names,
                                      const std::filesystem::path& place, std::string_view owner) {
  std::map<std::string_view, std::int64_t> labels;
  for (std::int64_t label = 0; label < std::ssize(class_names); ++label) labels.emplace(class_names[label], label);

  const auto view = std::make_shared<View>(split.images);
  std::set<std::string> unknown;
  for (std::int64_t i = 0; i < split.images->size(); ++i) {
    const std::string& name = split.class_names[split.images->label(i)];
    if (const auto found = labels.find(name); found != labels.end()) {
      view->add(i, found->second);
    } else {
      unknown.insert(name);
    }
  }
  if (unknown.empty()) return view;
  throw InputError(fmt::format("{} has {} that {} does not have: {}.", place.string(),
                               count_of(std::ssize(unknown), "class", "classes"), owner,
                               list_some({unknown.begin(), unknown.end()})),
                   fmt::format("Rename or remove them. The classes of {} are {}.", owner, list_some(class_names, 5)));
}

}  // namespace keel::data

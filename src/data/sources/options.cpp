#include "data/sources/options.h"

#include <spdlog/fmt/fmt.h>

#include <cmath>
#include <set>

#include "core/text.h"
#include "data/sources/index/indexed_source.h"

namespace keel::data {
namespace {

constexpr const char* kNoLabelsKind = "no labels";
constexpr const char* kUnclearKind = "unclear labels";

void raise_refusal(const std::vector<std::string>& refusal) {
  if (refusal.empty()) return;
  if (refusal.at(0) == kNoLabelsKind) throw NoLabels(refusal.at(1), refusal.at(2));
  if (refusal.at(0) == kUnclearKind) throw UnclearLabels(refusal.at(1), refusal.at(2));
  throw InputError(refusal.at(1), refusal.at(2));
}

}  // namespace

std::vector<std::string> refusal_of(const InputError& error) {
  if (dynamic_cast<const NoLabels*>(&error) != nullptr) return {kNoLabelsKind, error.cause(), error.fix()};
  return {dynamic_cast<const UnclearLabels*>(&error) != nullptr ? kUnclearKind : "", error.cause(), error.fix()};
}

Split LayoutOptions::open(Index index, const std::string& split) const {
  raise_refusal(index.refusal);
  std::vector<std::string> key = inputs();
  key.push_back(split);
  return with_class_names(open_index(std::move(index), {cache, key}));
}

std::vector<std::string> LayoutOptions::declared_classes() const {
  constexpr std::int64_t kMostBytes = 64 << 20;
  if (!class_names.empty() || !path_exists(class_names_file)) return class_names;
  std::vector<std::string> names;
  const std::string text = decode_text(read_file(class_names_file, kMostBytes));
  if (const auto error = encoding_error(text, class_names_file.string())) throw InputError(*error);
  for (const std::string& line : split(text, '\n')) {
    if (!trim(line).empty()) names.push_back(printable(trim(line)));
  }
  return names;
}

Split LayoutOptions::with_class_names(Split split) const {
  if (!split.numbered || !path_exists(class_names_file)) return split;
  std::vector<std::string> names = declared_classes();
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (seen.insert(name).second) continue;
    throw InputError(fmt::format("{} names the class {} twice.", class_names_file.string(), excerpt(name)),
                     "Give each class a name of its own.");
  }
  if (split.class_names.size() > names.size()) {
    throw InputError(
        fmt::format("the data has the class number {}, but {} names only {}.", split.class_names.size() - 1,
                    class_names_file.string(), count_of(std::ssize(names), "class", "classes")),
        "Name every class there, in the order of their numbers from 0.");
  }
  split.class_names = std::move(names);
  split.numbered = stays_numbered;
  return split;
}

bool LayoutOptions::may_leave_out(std::int64_t count, std::int64_t images) const {
  return takes_every_folder ||
         static_cast<double>(count) <= std::ceil(data.max_unlabelled * static_cast<double>(images));
}

std::vector<std::string> LayoutOptions::inputs() const {
  return {fmt::format("{} {} {} {} {}", ignores_labels, takes_every_folder, data.layout, data.class_level.value_or(0),
                      data.max_unlabelled),
          data.train_split.value_or(""), data.val_split.value_or(""), data.label_column.value_or(""),
          data.labels.value_or("").string()};
}

}  // namespace keel::data

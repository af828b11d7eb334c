#include "data/dataset/class_mapping.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "core/log.h"
#include "core/text.h"
#include "data/dataset/dataset.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

constexpr const char* kNameTheClasses =
    "Put a classes.txt in the data set's folder, with the names of its classes, one a line, from number 0 on.";

/// Maps the number in a class's name to its place, for the classes that are named as most are: 7, 007, class7 or 7_cat.
/// Where most have no number, it maps those whose name is nothing but a number.
std::multimap<std::int64_t, std::size_t> places_by_number(const std::vector<std::string>& names) {
  std::map<std::string_view, std::multimap<std::int64_t, std::size_t>> by_prefix;
  std::multimap<std::int64_t, std::size_t> plain;
  for (std::size_t place = 0; place < names.size(); ++place) {
    const std::string& name = names[place];
    const std::size_t start = std::min(name.find_first_of("0123456789"), name.size());
    std::int64_t number = 0;
    if (std::from_chars(name.data() + start, name.data() + name.size(), number).ec != std::errc()) continue;
    by_prefix[std::string_view(name).substr(0, start)].emplace(number, place);
    if (name == std::to_string(number)) plain.emplace(number, place);
  }
  for (auto& [prefix, places] : by_prefix) {
    if (2 * places.size() > names.size()) return std::move(places);
  }
  return plain;
}

/// Finds a class number that has images, and a place among the names other than its own that it may mean: that of the
/// class with this number in its name, or the one that counting gives where 10 was sorted before 2.
std::optional<std::pair<std::size_t, std::size_t>> second_meaning(const std::vector<std::int64_t>& totals,
                                                                  const std::vector<std::string>& names) {
  const auto places = places_by_number(names);
  std::optional<std::pair<std::size_t, std::size_t>> moved;
  bool all_are_names = true;
  for (std::size_t label = 0; label < totals.size() && all_are_names; ++label) {
    if (totals[label] == 0) continue;
    const auto found = places.find(static_cast<std::int64_t>(label));
    all_are_names = found != places.end();
    if (all_are_names && !moved && found->second != label) moved = {label, found->second};
  }
  if (all_are_names) return moved;
  if (!std::ranges::is_sorted(names) || 2 * places.size() <= names.size()) return std::nullopt;
  std::set<std::size_t> in_order;
  for (const auto& [number, place] : places) in_order.insert(place);
  auto counted = places.begin();
  for (const std::size_t label : in_order) {
    const std::size_t place = (counted++)->second;
    if (label < totals.size() && totals[label] > 0 && place != label) return std::pair{label, place};
  }
  return std::nullopt;
}

/// The place among `names` of each class of a split that has images, and the classes that are not there.
struct NameMatch {
  std::vector<std::int64_t> labels;
  std::vector<std::string> unknown;
};

/// Finds a class by its name in any Unicode form, or else in any case if only one class fits.
NameMatch match_by_name(const Split& split, const std::vector<std::string>& names) {
  std::map<std::string, std::int64_t> by_form;
  std::multimap<std::string, std::int64_t> by_letters;
  for (std::int64_t label = 0; label < std::ssize(names); ++label) {
    by_form.emplace(composed(names[label]), label);
    by_letters.emplace(folded(names[label]), label);
  }
  const std::vector<std::int64_t> totals = count_by_class(*split.images, split.class_names.size());
  NameMatch match{.labels = std::vector<std::int64_t>(totals.size())};
  for (std::size_t label = 0; label < totals.size(); ++label) {
    const std::string& name = split.class_names[label];
    if (totals[label] == 0) continue;
    if (const auto found = by_form.find(composed(name)); found != by_form.end()) {
      match.labels[label] = found->second;
    } else if (const std::string letters = folded(name); letters.size() > 1 && by_letters.count(letters) == 1) {
      match.labels[label] = by_letters.find(letters)->second;
    } else {
      match.unknown.push_back(name);
    }
  }
  return match;
}

/// Whether each class is named by its own label.
bool are_only_numbers(const std::vector<std::string>& class_names) {
  for (std::size_t label = 0; label < class_names.size(); ++label) {
    if (class_names[label] != std::to_string(label)) return false;
  }
  return true;
}

bool lacks_names(const Split& split) { return split.numbered && are_only_numbers(split.class_names); }

/// Whether nothing but their order can match a model's classes to the data's.
bool goes_by_order(const std::vector<std::string>& of_model, const std::vector<std::string>& of_data) {
  const auto is_number = [](const std::string& name) { return class_number(name).has_value(); };
  return of_model.empty() || (are_only_numbers(of_model) && std::ranges::none_of(of_data, is_number));
}

}  // namespace

bool are_same_classes(const std::vector<std::string>& first, const std::vector<std::string>& second) {
  return std::ranges::equal(first, second, {}, composed, composed);
}

bool has_only_classes_of(const Split& split, const std::vector<std::string>& class_names) {
  return match_by_name(split, class_names).unknown.empty();
}

std::shared_ptr<const Source> relabel(const Split& split, const Split& target, const std::filesystem::path& place,
                                      std::string_view owner) {
  const std::vector<std::string>& class_names = target.class_names;
  auto [labels, unknown] = match_by_name(split, class_names);
  const bool goes_by_number = lacks_names(split) || (split.numbered && are_only_numbers(class_names));
  const bool numbers_fit = labels.size() <= class_names.size();
  if (lacks_names(split) && numbers_fit) {
    const auto doubt =
        target.numbered ? std::nullopt : second_meaning(count_by_class(*split.images, labels.size()), class_names);
    if (!doubt) return split.images;
    throw InputError(
        fmt::format("class {0} of {1} may be the class of {2} that is named {3}, or the one in place {0}, "
                    "which is named {4}.",
                    doubt->first, place.string(), owner, class_names[doubt->second], class_names[doubt->first]),
        kNameTheClasses);
  }
  if (unknown.empty() && !(lacks_names(split) && target.numbered)) return map_labels(split.images, std::move(labels));
  if (goes_by_number && numbers_fit) return split.images;
  if (goes_by_number) {
    throw InputError(fmt::format("{} has the class number {}, but {} has only {}.", place.string(), labels.size() - 1,
                                 owner, count_of(std::ssize(class_names), "class", "classes")),
                     "Number the classes from 0, or give their names.");
  }
  std::ranges::sort(unknown);
  const auto may_be_list = [](const std::string& name) { return name.find_first_of(" ,;|") != std::string::npos; };
  const bool may_be_misread = split.images->is_multi_label() || std::ranges::any_of(unknown, may_be_list);
  throw InputError(
      fmt::format("{} has {} that {} does not have: {}.", place.string(),
                  count_of(std::ssize(unknown), "class", "classes"), owner, list_some(unknown)),
      fmt::format("Rename or remove them. The classes of {} are {}.{}", owner, list_some(class_names, 5),
                  may_be_misread ? " If the cells of a label file were split wrongly, set data.label_separator." : ""));
}

Split label_for_model(Split split, const std::function<Split()>& all_classes, const std::filesystem::path& place,
                      const std::vector<std::string>& class_names, std::int64_t classes, SpareOutputs spare) {
  const auto labelled = [&](const Split& target, std::string_view owner) {
    Split result = split;
    result.images = relabel(split, target, place, owner);
    result.class_names = target.class_names;
    return result;
  };

  // Where one side has only numbers, nothing but the count shows that the classes are the same.
  if (goes_by_order(class_names, split.class_names)) {
    const Split all = all_classes();
    const std::vector<std::string>& names = all.class_names;
    if (spare == SpareOutputs::kAllow ? std::ssize(names) > classes : std::ssize(names) != classes) {
      throw InputError(fmt::format("the weights have {} and no class names, but the data has {}.",
                                   count_of(classes, "class", "classes"), names.size()),
                       "Evaluate on the classes that they were trained on, or fine-tune them with model.weights.");
    }
    if (!class_names.empty()) log::warn("the weights only number their classes: taking them in the data's order");
    return labelled(all, "the training set");
  }
  if (lacks_names(split) && !are_only_numbers(class_names)) {
    split = labelled(all_classes(), "the training set");
    if (are_only_numbers(split.class_names) && !has_only_classes_of(split, class_names)) {
      if (split.class_names.size() != class_names.size()) {
        throw InputError(fmt::format("{} numbers {} without naming them, but the model has {}.", place.string(),
                                     count_of(std::ssize(split.class_names), "class", "classes"), class_names.size()),
                         kNameTheClasses);
      }
      split = labelled({.class_names = class_names}, "the model");
      log::info("the data only numbers its classes: taking them in the model's order");
      return split;
    }
  }
  return labelled({.class_names = class_names}, "the model");
}

void label_for_teacher(TrainingData& data, const std::vector<std::string>& class_names, std::int64_t classes) {
  const Split own{.images = data.train, .class_names = data.class_names, .numbered = data.numbered};
  const bool by_order = goes_by_order(class_names, own.class_names);
  const bool by_number = lacks_names(own) && !has_only_classes_of(own, class_names);
  if ((by_order || by_number) && data.classes != classes) {
    throw InputError(fmt::format("the teacher has {} and the data {}, with no names to match them by.",
                                 count_of(classes, "class", "classes"), data.classes),
                     kNameTheClasses);
  }
  if (by_order) {
    log::info("the teacher does not name its classes: taking them in the data's order");
    return;
  }
  const auto relabelled = [&](const std::shared_ptr<const Source>& images) {
    const Split split{.images = images, .class_names = own.class_names, .numbered = own.numbered};
    return images ? relabel(split, {.class_names = class_names}, "data.root", "the teacher") : nullptr;
  };
  std::tie(data.train, data.validation) = std::pair{relabelled(data.train), relabelled(data.validation)};
  data.class_names = class_names;
}

}  // namespace keel::data

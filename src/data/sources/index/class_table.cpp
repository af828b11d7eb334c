#include "data/sources/index/class_table.h"

#include <set>

#include "core/random.h"
#include "core/text.h"
#include "data/sources/labels/label_lists.h"

namespace keel::data {

void ClassTable::add(Index& index, std::string_view image, std::string_view label, const Location& location) {
  const std::size_t slash = image.rfind('/');
  const std::string_view folder = slash == std::string_view::npos ? "" : base_name(image.substr(0, slash));
  auto found = texts_.find(label);
  if (found == texts_.end()) {
    found = texts_.emplace(label, static_cast<std::int32_t>(texts_.size())).first;
    for (const std::string& name : labels_in(label)) folders_.emplace(name, folder);
  }
  if (const auto own = folders_.find(label); own != folders_.end() && own->second != folder) own->second.clear();
  index.add(image, found->second, location);
  index.fingerprint = hash_text(index.fingerprint, label);
}

void ClassTable::finish(Index& index) const {
  const bool has_lists = std::ranges::any_of(texts_, [](const auto& row) { return is_label_list(row.first); });
  index.numbered = std::ranges::all_of(folders_, [&](const auto& row) {
    const std::optional<std::int32_t> number = class_number(row.first);
    return number && (!has_declared_ || *number < std::ssize(folders_));
  });
  std::set<std::string_view> folders;
  for (const auto& [name, folder] : folders_) folders.insert(folder);
  const bool has_folders =
      !has_lists && folders.size() == folders_.size() && folders.size() > 1 && !folders.contains("");

  std::vector<std::string>& names = index.class_names;
  std::map<std::string_view, std::int32_t> numbers;
  for (const auto& [name, folder] : folders_) {
    const auto label = index.numbered ? class_number(name).value_or(0) : static_cast<std::int32_t>(names.size());
    while (std::ssize(names) <= label) names.push_back(std::to_string(names.size()));
    names[label] = printable(index.numbered && has_folders ? folder : name);
    numbers[name] = label;
  }
  // A folder named by a number may clash with a class that has no image.
  if (index.numbered && std::set<std::string_view>(names.begin(), names.end()).size() < names.size()) {
    for (std::size_t label = 0; label < names.size(); ++label) names[label] = std::to_string(label);
  }

  std::vector<std::int32_t> labels(texts_.size());
  for (const auto& [text, standing] : texts_) {
    std::vector<std::int32_t> classes;
    for (const std::string& name : labels_in(text)) classes.push_back(numbers.at(name));
    labels[standing] = has_lists ? index.add_label_list(std::move(classes)) : classes.at(0);
  }
  for (std::int32_t& label : index.labels) label = labels[label];
}

}  // namespace keel::data

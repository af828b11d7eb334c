#include "data/sources/labels/class_table.h"

#include <algorithm>
#include <set>

#include "core/random.h"
#include "core/text.h"
#include "data/sources/names.h"

namespace keel::data {

void ClassTable::add(Index& index, std::string_view image, std::string_view label) {
  const std::size_t slash = image.rfind('/');
  const std::string_view folder = slash == std::string_view::npos ? "" : base_name(image.substr(0, slash));
  auto found = classes_.find(label);
  if (found == classes_.end()) {
    found = classes_.emplace(label, Class{static_cast<std::int32_t>(classes_.size()), std::string(folder)}).first;
  }
  if (found->second.folder != folder) found->second.folder.clear();
  index.add(image, found->second.label);
  index.fingerprint = hash_text(hash_text(index.fingerprint, image), label);
}

void ClassTable::finish(Index& index) const {
  index.numbered = std::ranges::all_of(classes_, [](const auto& row) { return class_number(row.first).has_value(); });
  std::set<std::string_view> folders;
  for (const auto& [name, found] : classes_) folders.insert(found.folder);
  const bool has_folders = folders.size() == classes_.size() && folders.size() > 1 && !folders.contains("");

  std::vector<std::string>& names = index.class_names;
  std::vector<std::int32_t> labels(classes_.size());
  for (const auto& [name, found] : classes_) {
    const auto label = index.numbered ? class_number(name).value_or(0) : static_cast<std::int32_t>(names.size());
    while (std::ssize(names) <= label) names.push_back(std::to_string(names.size()));
    names[label] = printable(index.numbered && has_folders ? found.folder : name);
    labels[found.label] = label;
  }
  // A folder named by a number may clash with a class that has no image.
  if (index.numbered && std::set<std::string_view>(names.begin(), names.end()).size() < names.size()) {
    for (std::size_t label = 0; label < names.size(); ++label) names[label] = std::to_string(label);
  }
  for (std::int32_t& label : index.labels) label = labels[label];
}

}  // namespace keel::data

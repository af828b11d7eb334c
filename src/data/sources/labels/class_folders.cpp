#include "data/sources/labels/class_folders.h"

#include <set>

#include "core/text.h"

namespace keel::data {
namespace {

bool holds_nested_folders(const Folder& top) {
  std::int64_t groups = 0;
  std::int64_t images = 0;
  for (const auto& [name, folder] : top.children) {
    if (folder.own > 0 || folder.children.size() < 2) continue;
    ++groups;
    images += folder.all;
  }
  return 2 * groups >= std::ssize(top.children) || 2 * images > top.all;
}

std::string odd_name_in(const Folder& top) {
  for (const auto& [name, folder] : top.children) {
    // A train is a vehicle, and valid the opposite of invalid.
    const bool is_split = names_only_a_split(name) && !is_one_of(lowercase(name), {"train", "training", "valid"});
    const bool is_part = lowercase(name).find("_part") != std::string::npos && is_shard_name(name);
    const auto is_beside = [&](const auto& inner) { return top.children.contains(inner.first); };
    const bool holds_the_classes = std::ranges::count_if(folder.children, is_beside) > 1;
    if (is_split || is_part || holds_the_classes || is_container_name(name)) return std::string(name);
  }
  return {};
}

}  // namespace

std::optional<ClassFolders> ClassFolders::find(const FileSubset& images, std::optional<std::int64_t> level,
                                               const ClassFolders* training) {
  const Folder tree = images.tree();
  const Folder& top = tree.below_wrappers([&](const Folder&, const Folder& inner) {
    return !inner.children.empty() && (training == nullptr || !training->has_folder(inner.name()));
  });
  if (2 * top.own > top.all) return std::nullopt;
  ClassFolders found{.top = images.within(top.path), .level = level.value_or(1), .odd_name = odd_name_in(top)};
  for (const auto& [name, folder] : top.children) found.folders.emplace_back(name);
  const bool is_like_training = training != nullptr && !training->are_nested && training->odd_name.empty();
  found.are_nested = !level && !is_like_training && holds_nested_folders(top);
  return found;
}

std::string_view ClassFolders::class_of(FileRef image) const {
  if (!top.list->name(*image).starts_with(top.prefix)) return {};
  std::string_view name = top.name(image);
  const std::size_t end = level == 1 ? name.find('/') : name.rfind('/');
  if (end == std::string_view::npos) return {};
  name = name.substr(0, end);
  for (std::int64_t above = 1; above < level; ++above) name.remove_prefix(name.find('/') + 1);
  return name;
}

std::vector<std::string> ClassFolders::classes() const {
  if (level == 1) return folders;
  std::set<std::string_view> names;
  for (const FileRef image : top.images) names.insert(class_of(image));
  names.erase("");
  return {names.begin(), names.end()};
}

bool ClassFolders::has_folder(std::string_view name) const {
  return std::ranges::find(folders, folded(name), folded) != folders.end();
}

}  // namespace keel::data

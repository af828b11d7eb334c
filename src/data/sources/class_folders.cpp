#include "data/sources/class_folders.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>

#include "core/text.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

bool holds_groups(const Folder& top) {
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
    const std::string lower = lowercase(name);
    const bool is_split = names_only_a_split(name) && lower != "train" && lower != "training" && lower != "valid";
    const bool is_part = lower.find("_part") != std::string::npos && is_shard_name(name);
    const auto is_beside = [&](const auto& inner) { return top.children.contains(inner.first); };
    const bool holds_the_classes = std::ranges::count_if(folder.children, is_beside) > 1;
    if (is_split || is_part || holds_the_classes || is_container_name(name)) return std::string(name);
  }
  return {};
}

}  // namespace

std::optional<ClassFolders> ClassFolders::find(const Selection& images, std::optional<std::int64_t> level,
                                               const ClassFolders* training) {
  const Folder tree = images.tree();
  const Folder* at = &tree;
  std::string path;
  while (at->children.size() == 1) {
    const auto& [name, only] = *at->children.begin();
    const bool is_class = only.children.empty() || (training != nullptr && training->has_folder(name));
    if (is_class || only.all <= at->own) break;
    path += std::string(name) + "/";
    at = &only;
  }
  if (2 * at->own > at->all) return std::nullopt;
  ClassFolders found{.top = images.within(path), .level = level.value_or(1)};
  for (const auto& [name, folder] : at->children) found.folders.emplace_back(name);
  const bool is_like_training = training != nullptr && !training->are_groups && training->odd_name.empty();
  found.are_groups = !level && !is_like_training && holds_groups(*at);
  found.odd_name = odd_name_in(*at);
  return found;
}

std::string_view ClassFolders::class_of(ListedFile image) const {
  const std::string_view path = top.listing->name(*image);
  if (!path.starts_with(top.prefix)) return {};
  std::string_view name = path.substr(top.prefix.size());
  const std::size_t end = level == 1 ? name.find('/') : name.rfind('/');
  if (end == std::string_view::npos) return {};
  name = name.substr(0, end);
  for (std::int64_t above = 1; above < level; ++above) name.remove_prefix(name.find('/') + 1);
  return name;
}

std::vector<std::string> ClassFolders::classes() const {
  if (level == 1) return folders;
  std::set<std::string_view> names;
  for (const ListedFile image : top.images) names.insert(class_of(image));
  names.erase("");
  return {names.begin(), names.end()};
}

bool ClassFolders::has_folder(std::string_view name) const {
  return std::ranges::find(folders, folded(name), folded) != folders.end();
}

std::string ClassFolders::text() const {
  const std::vector<std::string> names = classes();
  return fmt::format("{} ({})", count_of(std::ssize(names), "class", "classes"), list_some(names));
}

}  // namespace keel::data

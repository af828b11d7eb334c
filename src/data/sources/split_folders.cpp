// Finds which folders of a data set are its splits.
#include <spdlog/fmt/fmt.h>

#include <ranges>

#include "core/text.h"
#include "data/sources/splits.h"

namespace keel::data {
namespace {

/// The folders that `keeps` is true of, level by level from the top.
std::vector<const Folder*> folders_where(const Folder& top, const std::function<bool(const Folder&)>& keeps) {
  std::vector<const Folder*> folders{&top};
  for (std::size_t i = 0; i < folders.size(); ++i) {
    for (const auto& [name, child] : folders[i]->children) folders.push_back(&child);
  }
  std::erase_if(folders, [&](const Folder* folder) { return !keeps(*folder); });
  return folders;
}

/// Whether it has a folder for training and one for evaluation, both with the plain name of a split if `plainly`.
bool has_both_splits(const Folder& folder, bool plainly) {
  std::set<bool> trains;
  for (const std::string_view name : std::views::keys(folder.children)) {
    if (role_of(name) != Role::kNone && (!plainly || is_split_name(name))) trains.insert(role_of(name) == Role::kTrain);
  }
  return trains.size() == 2;
}

/// Classes have such names too: train beside bus, or bullet_train and test_tube among ImageNet's.
bool holds_splits(const Folder& folder, const std::set<Role>& listed) {
  constexpr std::int64_t kMostOthers = 3;
  if (folder.children.size() == 1) {
    const auto& [name, only] = *folder.children.begin();
    return is_split_name(name) && !has_both_splits(only, false);
  }
  const std::int64_t others = std::ranges::count(std::views::keys(folder.children), Role::kNone, role_of);
  if (has_both_splits(folder, others > 0)) return true;
  return std::ranges::any_of(folder.children, [&](const auto& child) {
    const Role role = role_of(child.first);
    const bool has_classes = !child.second.children.empty();
    if (is_split_name(child.first) && (has_classes || others == 0)) return true;
    return role != Role::kNone && others <= kMostOthers && (has_classes || listed.contains(role));
  });
}

/// Whether it is like cat/ with nothing but cat/train/ and cat/val/.
bool is_class_with_splits(const Folder& folder) {
  const auto is_flat_split = [](const auto& row) { return is_split_name(row.first) && row.second.children.empty(); };
  return folder.own == 0 && std::ranges::all_of(folder.children, is_flat_split);
}

struct SplitFolderSearch {
  void take(Role role, const Folder& folder) {
    found.images.emplace(role, all.within(folder.path));
    found.roles.emplace(folder.name(), role);
  }

  /// A name that no folder has may be that of a label file.
  void take_given(Role role, const std::string& given) {
    const auto named = folders_where(
        tree, [&](const Folder& each) { return !each.path.empty() && is_named_by(without_slash(each.path), given); });
    if (!named.empty()) take(role, *named.front());
  }

  void take_splits_in(const Folder& parent) {
    for (const Role role : kSplitRoles) {
      std::vector<std::string> names;
      for (const std::string_view name : std::views::keys(parent.children)) {
        if (role_of(name) == role && !found.roles.contains(name)) names.emplace_back(name);
      }
      if (names.empty() || found.images.contains(role)) continue;
      const bool is_spare = role == Role::kTest && (found.images.contains(Role::kValidation) || data.val_split);
      if (names.size() > 1 && std::ranges::count_if(names, is_split_name) != 1 && !is_spare) {
        throw InputError(fmt::format("{} has several folders for one split: {}.", place(parent), list_some(names, 5)),
                         fmt::format("Choose one with {}={}, or move the parts of a split into one folder.",
                                     key_of(role), shell_word(names.front())));
      }
      const auto plain = std::ranges::find_if(names, is_split_name);
      take(role, parent.children.at(plain == names.end() ? names.front() : *plain));
    }
  }

  /// The splits may be in one folder beside stray images, or inside each class.
  void look_below(const Folder& top) {
    const auto divided = folders_where(tree, [](const Folder& each) { return has_both_splits(each, true); });
    if (divided.empty()) return;
    const Folder& first = *divided.front();
    if (divided.size() == 1 && 2 * first.all > tree.all) return take_splits_in(first);
    if (!std::ranges::all_of(std::views::values(top.children), is_class_with_splits)) {
      throw InputError(fmt::format("{} has splits of its own, but holds only {} of the {} of {}.", place(first),
                                   with_commas(first.all), count_of(tree.all, "image"), all.place()),
                       fmt::format("To use one such folder, give data.root={}. To read the folders of {} as classes, "
                                   "whatever is in them, add data.class_level=1.",
                                   shell_word(place(first)), place(top)));
    }
    const FileSubset classes = all.within(top.path);
    for (const Role role : kSplitRoles) {
      FileSubset part = classes.only([&](FileRef image) {
        const std::vector<std::string> parts = split(classes.name(image), '/');
        return parts.size() == 3 && role_of(parts[1]) == role;
      });
      if (!part.images.empty()) found.images.emplace(role, std::move(part));
    }
  }

  [[nodiscard]] std::string place(const Folder& folder) const { return all.within(folder.path).place(); }

  const FileSubset& all;
  const DataSettings& data;
  Folder tree = all.tree();
  SplitFolders found;
};

}  // namespace

SplitFolders find_split_folders(const FileSubset& all, const std::set<Role>& listed, const DataSettings& data) {
  SplitFolderSearch search{all, data};
  if (data.train_split) search.take_given(Role::kTrain, *data.train_split);
  if (data.val_split && data.val_split != kHoldoutSplit) search.take_given(Role::kValidation, *data.val_split);
  if (data.train_split == kWholeRoot) return std::move(search.found);
  const Folder& top =
      search.tree.below_wrappers([&](const Folder& outer, const Folder&) { return !holds_splits(outer, listed); });
  if (!search.found.images.empty()) {  // the other splits are beside the one that was given
    search.take_splits_in(*search.tree.find(folder_part(without_slash(search.found.images.begin()->second.prefix))));
  } else if (holds_splits(top, listed)) {
    search.take_splits_in(top);
  } else if (!data.class_level) {
    search.look_below(top);
  }
  return std::move(search.found);
}

}  // namespace keel::data

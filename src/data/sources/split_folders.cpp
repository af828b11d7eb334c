#include "data/sources/split_folders.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <ranges>

#include "core/text.h"

namespace keel::data {
namespace {

struct PlacedFolder {
  /// Empty, or with a final slash.
  std::string path;
  const Folder* folder;
};

/// The top one first, and each before those in it.
std::vector<PlacedFolder> all_folders(const Folder& top) {
  std::vector<PlacedFolder> folders{{"", &top}};
  for (std::size_t i = 0; i < folders.size(); ++i) {
    for (const auto& [name, child] : folders[i].folder->children) {
      folders.push_back({fmt::format("{}{}/", folders[i].path, name), &child});
    }
  }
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
  const auto names = std::views::keys(folder.children);
  if (folder.children.size() == 1) {
    const auto& [name, only] = *folder.children.begin();
    return is_split_name(name) && !has_both_splits(only, false);
  }
  const std::int64_t others = std::ranges::count(names, Role::kNone, role_of);
  if (has_both_splits(folder, others > 0)) return true;
  return std::ranges::any_of(folder.children, [&](const auto& child) {
    const Role role = role_of(child.first);
    const bool has_classes = !child.second.children.empty();
    if (is_split_name(child.first) && (has_classes || others == 0)) return true;
    return role != Role::kNone && others <= kMostOthers && (has_classes || listed.contains(role));
  });
}

/// Goes down while one folder holds the images, apart from a few loose ones.
PlacedFolder below_wrappers(const Folder& top, const std::set<Role>& listed) {
  PlacedFolder at{"", &top};
  while (at.folder->children.size() == 1 && !holds_splits(*at.folder, listed)) {
    const auto& [name, only] = *at.folder->children.begin();
    if (only.all <= at.folder->own) break;
    at = {fmt::format("{}{}/", at.path, name), &only};
  }
  return at;
}

class SplitFinder {
 public:
  SplitFinder(const Selection& all, const std::set<Role>& listed, const DataSettings& data)
      : all_(all), tree_(all.tree()), listed_(listed), data_(data) {}

  SplitFolders find() && {
    const PlacedFolder top = below_wrappers(tree_, listed_);
    if (data_.train_split) take_given(Role::kTrain, *data_.train_split);
    if (data_.val_split && data_.val_split != kHoldoutSplit) take_given(Role::kValidation, *data_.val_split);
    if (data_.train_split == kWholeRoot) return std::move(found_);
    if (!found_.images.empty()) {
      const std::string_view given = without_slash(found_.images.begin()->second.prefix);
      const std::string beside(given.substr(0, given.rfind('/') + 1));
      if (const Folder* folder = tree_.find(beside)) take_splits_in({beside, folder});
    } else if (holds_splits(*top.folder, listed_)) {
      take_splits_in(top);
    } else if (!data_.class_level) {
      look_below(top);
    }
    return std::move(found_);
  }

 private:
  void take(Role role, const std::string& path) {
    found_.images.emplace(role, all_.within(path));
    found_.roles.emplace(base_name(without_slash(path)), role);
  }

  /// A name that no folder has may be that of a label file.
  void take_given(Role role, const std::string& given) {
    for (const PlacedFolder& each : all_folders(tree_)) {
      if (each.path.empty() || !is_named_by(without_slash(each.path), given)) continue;
      take(role, each.path);
      return;
    }
  }

  void take_splits_in(const PlacedFolder& top) {
    for (const Role role : {Role::kTrain, Role::kValidation, Role::kTest}) {
      std::vector<std::string> names;
      for (const std::string_view name : std::views::keys(top.folder->children)) {
        if (role_of(name) == role && !found_.roles.contains(name)) names.emplace_back(name);
      }
      if (names.empty() || found_.images.contains(role)) continue;
      std::vector<std::string> plain = names;
      std::erase_if(plain, [](const std::string& name) { return !is_split_name(name); });
      const bool is_spare = role == Role::kTest && (found_.images.contains(Role::kValidation) || data_.val_split);
      if (names.size() > 1 && plain.size() != 1 && !is_spare) {
        throw InputError(fmt::format("{} has several folders for one split: {}.", all_.within(top.path).place(),
                                     list_some(names, 5)),
                         fmt::format("Choose one with {}={}, or move the parts of a split into one folder.",
                                     key_of(role), shell_word(names.front())));
      }
      take(role, top.path + (plain.empty() ? names : plain).front() + "/");
    }
  }

  /// The splits may be inside each class, or in one folder beside stray images.
  void look_below(const PlacedFolder& top) {
    std::vector<PlacedFolder> divided = all_folders(tree_);
    std::erase_if(divided, [](const PlacedFolder& each) { return !has_both_splits(*each.folder, true); });
    if (divided.empty()) return;
    if (divided.size() == 1 && 2 * divided.front().folder->all > tree_.all) {
      take_splits_in(divided.front());
    } else if (std::ranges::all_of(std::views::values(top.folder->children), is_divided_class)) {
      take_from_each_class(all_.within(top.path));
    } else {
      const std::string first = all_.within(divided.front().path).place();
      throw InputError(
          fmt::format("{} has splits of its own, but holds only {} of the {} of {}.", first,
                      with_commas(divided.front().folder->all), count_of(tree_.all, "image"), all_.place()),
          fmt::format("To use one such folder, give data.root={}. To read the folders of {} as classes, "
                      "whatever is in them, add data.class_level=1.",
                      shell_word(first), all_.within(top.path).place()));
    }
  }

  static bool is_divided_class(const Folder& folder) {
    return folder.own == 0 && std::ranges::all_of(folder.children, [](const auto& child) {
             return is_split_name(child.first) && child.second.children.empty();
           });
  }

  void take_from_each_class(const Selection& top) {
    for (const Role role : {Role::kTrain, Role::kValidation, Role::kTest}) {
      Selection part = top.only([&](ListedFile image) {
        const std::vector<std::string> parts = split(top.name(image), '/');
        return parts.size() == 3 && role_of(parts[1]) == role;
      });
      if (!part.images.empty()) found_.images.emplace(role, std::move(part));
    }
  }

  const Selection& all_;
  Folder tree_;
  const std::set<Role>& listed_;
  const DataSettings& data_;
  SplitFolders found_;
};

}  // namespace

SplitFolders find_split_folders(const Selection& all, const std::set<Role>& listed, const DataSettings& data) {
  return SplitFinder(all, listed, data).find();
}

bool is_named_by(std::string_view path, std::string_view given) {
  const std::string end = "/" + std::string(without_slash(tidy_path(given)));
  return ("/" + std::string(path)).ends_with(end) || path.ends_with(":" + end.substr(1));
}

}  // namespace keel::data

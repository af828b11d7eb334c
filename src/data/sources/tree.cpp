#include "data/sources/tree.h"

#include <algorithm>
#include <map>
#include <set>

#include "data/sources/archives/archive_sets.h"
#include "data/sources/archives/archives.h"
#include "data/sources/index/walk.h"
#include "data/sources/selection.h"
#include "data/sources/split_folders.h"

namespace keel::data {
namespace {

/// The names or the paths of archives, by their folder in the listing.
using ArchivesByFolder = std::map<std::string, std::vector<std::string>>;

/// Decides which archives to open, and where their members go.
class ArchiveChoice {
 public:
  ArchiveChoice(Tree& tree, const ArchivesByFolder& found, const DataSettings& data)
      : tree_(tree), on_disk_(Selection(tree.listing).tree()), found_(found), data_(data) {}

  ArchivesByFolder choose() && {
    for (const auto& [folder, files] : found_) {
      if (const Role role = role_of(base_name(without_slash(folder))); role != Role::kNone) {
        const bool is_needed = on_disk_.find(folder) == nullptr && is_wanted(role, roles_in(parent_of(folder)));
        if (is_needed) chosen_[folder] = usable_archives(path_of(folder), files, tree_.warnings);
      } else if (folder.empty() || on_disk_.all == 0) {
        choose_named_for_splits(folder, files);
      }
    }
    if (chosen_.empty() && on_disk_.all == 0) choose_topmost();
    return std::move(chosen_);
  }

 private:
  static std::string parent_of(const std::string& folder) {
    return folder.substr(0, without_slash(folder).rfind('/') + 1);
  }
  [[nodiscard]] fs::path path_of(const std::string& folder) const { return tree_.listing.folder + folder; }

  /// Of the folders in that one which hold images or archives.
  [[nodiscard]] std::multiset<Role> roles_in(const std::string& folder) const {
    std::multiset<Role> roles;
    if (const Folder* here = on_disk_.find(folder)) {
      for (const auto& [name, child] : here->children) roles.insert(role_of(name));
    }
    for (const auto& [other, files] : found_) {
      const Role role = role_of(base_name(without_slash(other)));
      if (role != Role::kNone && parent_of(other) == folder) roles.insert(role);
    }
    return roles;
  }

  [[nodiscard]] bool is_wanted(Role role, const std::multiset<Role>& beside) const {
    if (role == Role::kTrain) return true;
    if (data_.val_split) return data_.val_split != kHoldoutSplit;
    return role == Role::kValidation || !beside.contains(Role::kValidation);
  }

  void choose_named_for_splits(const std::string& folder, const std::vector<std::string>& files) {
    std::multiset<Role> roles = roles_in(folder);
    if (roles.count(Role::kNone) > 1) return;  // they lie beside class folders
    for (const auto& [role, name] :
         {std::pair{Role::kTrain, "train/"}, {Role::kValidation, "val/"}, {Role::kTest, "test/"}}) {
      const std::vector<std::string> named = archives_named_for(role, files);
      if (named.empty() || roles.contains(role) || !is_wanted(role, roles)) continue;
      chosen_[folder + name] = archives_of_one_split(path_of(folder), named, tree_.warnings);
      roles.insert(role);
    }
  }

  void choose_topmost() {
    const auto depth = [](const auto& row) { return std::ranges::count(row.first, '/'); };
    const auto topmost = std::ranges::min_element(found_, {}, depth);
    for (const auto& row : found_) {
      if (depth(row) > depth(*topmost)) continue;
      chosen_[row.first] = usable_archives(path_of(row.first), row.second, tree_.warnings);
    }
  }

  Tree& tree_;
  Folder on_disk_;
  const ArchivesByFolder& found_;
  const DataSettings& data_;
  ArchivesByFolder chosen_;
};

ArchivesByFolder list_disk(const fs::path& root, Tree& tree, Survey& survey) {
  Listing& listing = tree.listing;
  listing.folder = (root / "").string();
  ArchivesByFolder archives;
  std::string last;
  Walk(root, &survey).enter(root, [&](const std::string& path, Walk::Kind kind) {
    const std::string_view name = std::string_view(path).substr(listing.folder.size());
    const std::string_view folder = std::string_view(path).substr(0, path.rfind('/') + 1);
    if (kind == Walk::Kind::kFolder) {
      listing.folders.push_back(std::string(name) + "/");
      return;
    }
    listing.add(name, {.storage = kind == Walk::Kind::kDeadLink ? Member::Storage::kNoFile : Member::Storage::kTar});
    if (kind == Walk::Kind::kImage && folder != last) {
      last = folder;
      tree.stamp = make_key(tree.stamp, Stamp::of(last).key());
    }
    if (kind == Walk::Kind::kOther && (has_archive_extension(name) || has_compressed_tar_extension(name))) {
      archives[std::string(folder.substr(listing.folder.size()))].emplace_back(base_name(name));
    }
  });
  return archives;
}

}  // namespace

Tree list_tree(const fs::path& root, const DataSettings& data, Survey& survey) {
  Tree tree;
  Listing& listing = tree.listing;
  ArchivesByFolder chosen{{"", {root.string()}}};
  if (is_folder(root)) {
    const ArchivesByFolder found = list_disk(root, tree, survey);
    chosen = found.empty() ? found : ArchiveChoice(tree, found, data).choose();
  }
  for (const auto& [folder, archives] : chosen) {
    check_shard_numbers(archives, data.max_unlabelled, tree.warnings);
    const std::set<std::string> opened(archives.begin(), archives.end());
    std::erase_if(listing.entries, [&](const Listing::Entry& entry) {
      return entry.member.archive == Member::kOnDisk && has_archive_extension(listing.name(entry)) &&
             opened.contains(listing.path(entry));
    });
    add_archives(listing, folder, archives, survey);
    for (const std::string& archive : archives) tree.stamp = make_key(tree.stamp, Stamp::of(archive).key());
  }
  return tree;
}

}  // namespace keel::data

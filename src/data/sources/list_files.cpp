#include "data/sources/list_files.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <map>
#include <set>

#include "data/sources/archives/archive_sets.h"
#include "data/sources/archives/archives.h"
#include "data/sources/selection.h"
#include "data/sources/split_folders.h"

namespace keel::data {
namespace {

struct FolderEntry {
  std::string name;
  bool is_link;
  bool is_folder;
  bool is_file;
};

/// Much smaller and faster than list_folder's entries, which counts with a million files in one folder.
std::vector<FolderEntry> visible_entries(const fs::path& folder) {
  std::vector<FolderEntry> entries;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    const std::string_view name = base_name(it->path().native());
    if (is_junk(name)) continue;
    const bool is_file = it->is_regular_file(ignored);
    entries.push_back({std::string(name), it->is_symlink(ignored), !is_file && it->is_directory(ignored), is_file});
  }
  if (error) {
    throw InputError(fmt::format("cannot read the folder {}: {}.", folder.string(), error.message()),
                     fix_for_errno(error.value()));
  }
  std::ranges::sort(entries, {}, &FolderEntry::name);
  return entries;
}

/// With a final slash.
std::string real_folder(const fs::path& folder) {
  std::error_code ignored;
  return (fs::canonical(folder, ignored) / "").string();
}

bool leads_on(const fs::path& folder, const FolderEntry& entry, const std::vector<std::string>& inside) {
  if (!entry.is_folder || !entry.is_link) return entry.is_folder;
  const std::string target = real_folder(folder / entry.name);
  return std::ranges::none_of(inside, [&](const std::string& above) { return above.starts_with(target); });
}

EntryKind kind_of_entry(const std::string& path, const FolderEntry& entry) {
  if (entry.is_file) return has_image_extension(entry.name) ? EntryKind::kImage : EntryKind::kOther;
  return is_dead_link(path) ? EntryKind::kDeadLink : EntryKind::kOther;
}

}  // namespace

bool is_dead_link(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) && !path_exists(path);
}

std::vector<std::string> other_files_in(const fs::path& folder) {
  std::vector<std::string> files;
  for (FolderEntry& entry : visible_entries(folder)) {
    if (entry.is_file && !has_image_extension(entry.name)) files.push_back(std::move(entry.name));
  }
  return files;
}

class Walk {
 public:
  using Visitor = EntryVisitor;
  Walk(const fs::path& top, Survey* survey);
  void enter(const fs::path& folder, const Visitor& visit);

 private:
  void watch_target(const fs::path& link);

  Survey* survey_;
  std::vector<std::string> inside_;
  std::set<std::string> targets_;
};

Walk::Walk(const fs::path& top, Survey* survey) : survey_(survey), inside_{real_folder(top)} {}

// NOLINTNEXTLINE(misc-no-recursion): bounded by the longest path that the system opens
void Walk::enter(const fs::path& folder, const Visitor& visit) {
  if (survey_ != nullptr) survey_->watch(folder.string());
  const std::vector<FolderEntry> entries = visible_entries(folder);
  if (survey_ != nullptr) survey_->count(std::ssize(entries));
  const std::string prefix = (folder / "").string();
  inside_.push_back(real_folder(folder));
  for (const FolderEntry& entry : entries) {
    const std::string path = prefix + entry.name;
    if (entry.is_link && !entry.is_folder) watch_target(path);
    const bool is_entered = leads_on(folder, entry, inside_);
    visit(path, is_entered ? EntryKind::kFolder : kind_of_entry(path, entry));
    if (is_entered) enter(path, visit);
  }
  inside_.pop_back();
}

/// A link dies or comes to life without a trace in its own folder.
void Walk::watch_target(const fs::path& link) {
  if (survey_ == nullptr) return;
  std::error_code ignored;
  const std::string folder = (link.parent_path() / fs::read_symlink(link, ignored)).parent_path().string();
  if (targets_.insert(folder).second) survey_->watch(folder);
}

void walk_folder(const fs::path& top, const EntryVisitor& visit) { Walk(top, nullptr).enter(top, visit); }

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
  Walk(root, &survey).enter(root, [&](const std::string& path, EntryKind kind) {
    const std::string_view name = std::string_view(path).substr(listing.folder.size());
    const std::string_view folder = std::string_view(path).substr(0, path.rfind('/') + 1);
    if (kind == EntryKind::kFolder) {
      listing.folders.push_back(std::string(name) + "/");
      return;
    }
    listing.add(name, {.storage = kind == EntryKind::kDeadLink ? Member::Storage::kNoFile : Member::Storage::kTar});
    if (kind == EntryKind::kImage && folder != last) {
      last = folder;
      tree.stamp = make_key(tree.stamp, Stamp::of(last).key());
    }
    if (kind == EntryKind::kOther && (has_archive_extension(name) || has_compressed_tar_extension(name))) {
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

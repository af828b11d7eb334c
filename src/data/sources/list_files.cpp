#include "data/sources/list_files.h"

#include <spdlog/fmt/fmt.h>

#include <set>
#include <unordered_set>

#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/archives/compressed_tar.h"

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

struct FolderWalk {
  // NOLINTNEXTLINE(misc-no-recursion): bounded by the longest path that the system opens
  void enter(const fs::path& folder) {
    if (dependencies != nullptr) dependencies->add(folder.string());
    const std::vector<FolderEntry> entries = visible_entries(folder);
    if (dependencies != nullptr) dependencies->count(std::ssize(entries));
    const std::string prefix = (folder / "").string();
    inside.push_back(real_folder(folder));
    for (const FolderEntry& entry : entries) {
      const std::string path = prefix + entry.name;
      if (entry.is_link && !entry.is_folder && dependencies != nullptr) depend_on_target(path);
      if (entry.is_folder && !(entry.is_link && is_loop(path))) {
        visit(path, EntryKind::kFolder);
        enter(path);
      } else if (entry.is_file) {
        visit(path, has_image_extension(entry.name) ? EntryKind::kImage : EntryKind::kOther);
      } else {
        visit(path, entry.is_link && !path_exists(path) ? EntryKind::kDeadLink : EntryKind::kOther);
      }
    }
    inside.pop_back();
  }

  static std::string real_folder(const fs::path& folder) {
    std::error_code ignored;
    return (fs::canonical(folder, ignored) / "").string();
  }

  [[nodiscard]] bool is_loop(const fs::path& link) const {
    const std::string target = real_folder(link);
    return std::ranges::any_of(inside, [&](const std::string& above) { return above.starts_with(target); });
  }

  /// A link dies or comes to life without a trace in its own folder.
  void depend_on_target(const fs::path& link) {
    std::error_code ignored;
    const std::string folder = (link.parent_path() / fs::read_symlink(link, ignored)).parent_path().string();
    if (target_folders.insert(folder).second) dependencies->add(folder);
  }

  const EntryVisitor& visit;
  Dependencies* dependencies;
  std::vector<std::string> inside;
  std::set<std::string> target_folders;
};

/// Adds what is on disk to the list, and returns the names of the archives among it.
ArchivesByFolder list_disk(const fs::path& root, FileList& list, Dependencies& dependencies) {
  list.root = (root / "").string();
  ArchivesByFolder archives;
  std::string last_folder;
  const auto add = [&](const std::string& path, EntryKind kind) {
    const std::string_view name = std::string_view(path).substr(list.root.size());
    if (kind == EntryKind::kFolder) {
      list.folders.push_back(std::string(name) + "/");
      return;
    }
    list.add(name, kind == EntryKind::kDeadLink ? kNoFile : Location());
    if (kind == EntryKind::kImage && folder_part(path) != last_folder) {
      last_folder = folder_part(path);
      list.stamp = make_key(list.stamp, FileStamp::of(last_folder).key());
    }
    if (kind == EntryKind::kOther && has_archive_extension(name)) {
      archives[std::string(folder_part(name))].emplace_back(base_name(name));
    }
  };
  walk_folder(root, add, &dependencies);
  return archives;
}

bool is_annotation_name(std::string_view name) {
  return is_one_of(lowercase(name), {"annotations", "masks", "segmentations", "labels"});
}

bool is_in_annotation_folder(const Folder& top, std::string_view path) {
  const auto is_images = [](const auto& child) { return lowercase(child.first) == "images"; };
  const Folder* folder = &top;
  for (std::size_t end = 0; (end = path.find('/')) != std::string_view::npos; path.remove_prefix(end + 1)) {
    const std::string_view name = path.substr(0, end);
    if (is_annotation_name(name) && std::ranges::any_of(folder->children, is_images)) return true;
    folder = &folder->children.at(name);
  }
  return false;
}

/// The path, without an extension, of the image that this one would be the mask of. Empty if it is named like no mask.
std::string masked_image(std::string_view path) {
  const std::string_view stem = without_extension(path);
  const std::string_view name = base_name(stem);
  const std::size_t mark = name.rfind("_mask");
  if (mark != std::string_view::npos && name.find_first_not_of("_0123456789", mark + 5) == std::string_view::npos) {
    return std::string(folder_part(stem)).append(name.substr(0, mark));
  }
  const std::string_view folder = without_slash(folder_part(stem));
  return is_annotation_name(base_name(folder)) ? std::string(folder_part(folder)).append(name) : "";
}

}  // namespace

FileList list_files(const fs::path& root, const LayoutOptions& options, Dependencies& dependencies) {
  const DataSettings& data = options.data;
  FileList list{.skips_later_formats = options.skips_later_formats};
  ArchivesByFolder chosen{{"", {root.string()}}};
  if (is_folder(root)) chosen = choose_archives(list_disk(root, list, dependencies), list, options);
  for (const auto& [folder, archives] : chosen) {
    check_shard_numbers(archives, data.max_unlabelled, list.warnings);
    const std::set<std::string> opened(archives.begin(), archives.end());
    std::erase_if(list.entries, [&](const FileList::Entry& entry) {
      const bool is_archive = entry.location.is_on_disk() && has_archive_extension(list.name(entry));
      return is_archive && opened.contains(list.path(entry));
    });
    add_archives(list, folder, archives, dependencies,
                 [&](const std::string& archive) { return decompressed(archive, data.index_folder); });
  }
  return list;
}

std::int64_t remove_annotations(FileSubset& all) {
  const Folder tree = all.tree();
  std::unordered_set<std::string_view> stems;
  std::vector<FileRef> kept;
  for (const FileRef image : all.images) {
    const std::string masked = masked_image(all.name(image));
    if (!masked.empty() && stems.empty()) {
      for (const FileRef other : all.images) stems.insert(without_extension(all.name(other)));
    }
    if (!stems.contains(masked) && !is_in_annotation_folder(tree, all.name(image))) kept.push_back(image);
  }
  std::swap(all.images, kept);
  return std::ssize(kept) - std::ssize(all.images);
}

void walk_folder(const fs::path& top, const EntryVisitor& visit, Dependencies* dependencies) {
  FolderWalk{visit, dependencies}.enter(top);
}

std::vector<std::string> other_files_in(const fs::path& folder) {
  std::vector<std::string> files;
  for (FolderEntry& entry : visible_entries(folder)) {
    if (entry.is_file && !has_image_extension(entry.name)) files.push_back(std::move(entry.name));
  }
  return files;
}

}  // namespace keel::data

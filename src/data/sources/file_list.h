// The files of a data set, on disk and in archives, before they have splits and labels.
#pragma once

#include <map>

#include "data/sources/archives/location.h"
#include "data/sources/names.h"

namespace keel::data {

struct FileList {
  struct Entry {
    std::size_t name_at = 0;
    std::uint32_t name_bytes = 0;
    /// The class from the .cls member of a WebDataset sample, or -1.
    std::int32_t label = -1;
    Location location;
  };

  void add(std::string_view name, const Location& location = {}, std::int32_t label = -1) {
    entries.push_back({text.size(), static_cast<std::uint32_t>(name.size()), label, location});
    text += name;
  }
  [[nodiscard]] std::string_view name(const Entry& entry) const {
    return std::string_view(text).substr(entry.name_at, entry.name_bytes);
  }
  /// How messages name the file.
  [[nodiscard]] std::string path(const Entry& entry) const {
    return archives.place_of(root + std::string(name(entry)), entry.location);
  }

  /// The folder that the names start from, with a final slash. It is empty if the data set is one archive.
  std::string root;
  Archives archives;
  /// The folders on disk below the root, each with a final slash.
  std::vector<std::string> folders;
  /// All the names, one after the other.
  std::string text;
  std::vector<Entry> entries;
  /// These two are passed on to the index.
  std::vector<std::string> warnings;
  std::uint64_t stamp = 0;
};

using FileRef = const FileList::Entry*;

/// A folder that holds images, at any depth.
struct Folder {  // NOLINT(misc-no-recursion): as deep as the longest name
  [[nodiscard]] std::string_view name() const { return base_name(without_slash(path)); }
  /// Null if there is no such folder. `below` is empty, or has a final slash.
  [[nodiscard]] const Folder* find(std::string_view below) const;
  /// Goes down for as long as a folder has one subfolder, with most of its images, and `enters` agrees.
  const Folder& below_wrappers(const std::function<bool(const Folder& outer, const Folder& inner)>& enters) const;

  /// From the top of the tree, with a final slash. That of the top is empty.
  std::string_view path;
  /// The number of images directly in it, and at any depth.
  std::int64_t own = 0;
  std::int64_t all = 0;
  std::map<std::string_view, Folder> children;
};

/// Some entries of a FileList, all below the folder `prefix`.
struct FileSubset {
  static FileSubset all_of(const FileList& list);

  /// The files in a folder below this one. `folder` is empty, or has a final slash.
  [[nodiscard]] FileSubset within(std::string_view folder) const;
  /// The images and dead links that `keeps` is true of, and no other files.
  [[nodiscard]] FileSubset only(const std::function<bool(FileRef)>& keeps) const;
  /// In an archive, the files below any folders that only wrap the others. Fingerprints take the names from there on.
  [[nodiscard]] FileSubset unwrapped() const;

  /// The path from this folder on.
  [[nodiscard]] std::string_view name(FileRef file) const { return list->name(*file).substr(prefix.size()); }
  /// How messages name this folder.
  [[nodiscard]] std::string place() const;
  [[nodiscard]] Folder tree() const;
  [[nodiscard]] bool is_archived() const { return !images.empty() && !images.front()->location.is_on_disk(); }

  /// Puts the images in the order of a walk through sorted folders. Of an archive's members with one name the last is
  /// kept, as when they are unpacked. In two archives they may be copies or two images, and InputError is thrown.
  void sort();

  const FileList* list = nullptr;
  std::string prefix;
  std::vector<FileRef> images;
  std::vector<FileRef> dead_links;
  std::vector<FileRef> others;
};

}  // namespace keel::data

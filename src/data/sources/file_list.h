// The files of a data set, on disk and in archives, before they have splits and labels.
#pragma once

#include <functional>
#include <map>

#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {

/// Where the bytes of a listed file are: on disk under its name, or in an archive. An index file holds these as they
/// are in memory.
struct Location {
  /// Stands in place of an archive's number.
  static constexpr std::uint16_t kOnDisk = UINT16_MAX;

  /// kPlain is for the disk and for a tar. kNoFile is a dead link, or a member that is no file.
  enum class Storage : std::uint8_t { kPlain, kZipStored, kZipDeflated, kZipEncrypted, kZipOtherMethod, kNoFile };

  [[nodiscard]] bool is_on_disk() const { return archive == kOnDisk; }
  [[nodiscard]] bool is_file() const { return storage != Storage::kNoFile; }

  /// The offset of a member's bytes in a tar, and of its header in a zip.
  std::int64_t offset = 0;
  /// Both sizes stop at 4 GiB, which is past every limit.
  std::uint32_t stored_bytes = 0;
  std::uint32_t bytes = 0;
  std::uint32_t crc = 0;
  std::uint16_t archive = kOnDisk;
  Storage storage = Storage::kPlain;
  /// With this, no byte of an index file is left to chance.
  std::uint8_t padding = 0;
};

inline constexpr Location kNoFile{.storage = Location::Storage::kNoFile};

inline std::uint32_t capped_size(std::int64_t bytes) { return std::min<std::int64_t>(bytes, UINT32_MAX); }

/// How messages name a member.
inline std::string member_path(const std::string& archive, std::string_view name) {
  return archive + ":" + std::string(name);
}

/// The archives that a data set is read from. The members of each are listed as if it had been unpacked into a folder.
struct Archives {
  /// How messages name the file that is listed under `path`.
  [[nodiscard]] std::string place_of(const std::string& path, const Location& location) const {
    if (location.is_on_disk()) return path;
    return member_path(paths[location.archive], std::string_view(path).substr(folder_bytes[location.archive]));
  }

  std::vector<std::string> paths;
  /// What is opened for each of them: the archive itself, or a plain copy of a compressed tar.
  std::vector<std::string> files;
  /// For each archive, the length of that folder's path.
  std::vector<std::uint32_t> folder_bytes;
};

[[noreturn]] inline void refuse_archive(const std::string& place, const std::string& why) {
  throw InputError(place + " " + why + ".", "Download or copy the archive again.");
}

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
  /// As in LayoutOptions.
  bool skips_later_formats = false;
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

// Some of the files of a listing, and the folders that they lie in.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/index/listing.h"

namespace keel::data {

using ListedFile = const Listing::Entry*;

/// A folder that holds images, at any depth.
struct Folder {  // NOLINT(misc-no-recursion): as deep as the longest name
  /// Null if there is none. `path` is empty, or has a final slash.
  [[nodiscard]] const Folder* find(std::string_view path) const;

  /// The images directly in it, and at any depth.
  std::int64_t own = 0;
  std::int64_t all = 0;
  std::map<std::string_view, Folder> children;
};

/// Entries of a listing that lie in one of its folders, at any depth.
struct Selection {
  /// All of them.
  explicit Selection(const Listing& all);

  /// Those in a folder below this one. `folder` is empty, or has a final slash.
  [[nodiscard]] Selection within(std::string_view folder) const;
  /// The images that `keeps` is true of, and no other files.
  [[nodiscard]] Selection only(const std::function<bool(ListedFile)>& keeps) const;

  /// From this folder on.
  [[nodiscard]] std::string_view name(ListedFile entry) const { return listing->name(*entry).substr(prefix.size()); }
  /// How messages name this folder.
  [[nodiscard]] std::string place() const;
  [[nodiscard]] Folder tree() const;
  [[nodiscard]] bool is_archived() const {
    return !images.empty() && images.front()->member.archive != Member::kOnDisk;
  }
  /// Whether it has samples of WebDataset.
  [[nodiscard]] bool has_own_labels() const;

  /// Puts the images in the order of a walk through sorted folders. Of an archive's members with one name the last is
  /// kept, as when they are unpacked. In two archives they may be copies or two images, and InputError is thrown.
  void sort();

  const Listing* listing;
  std::string prefix;
  std::vector<ListedFile> images;
  std::vector<ListedFile> dead_links;
  std::vector<ListedFile> others;

 private:
  Selection(const Listing* all, std::string folder) : listing(all), prefix(std::move(folder)) {}
};

/// Without its final slash, as messages name a folder.
inline std::string_view without_slash(std::string_view folder) {
  return folder.size() > 1 && folder.ends_with('/') ? folder.substr(0, folder.size() - 1) : folder;
}

}  // namespace keel::data

// Finds the folders that name the classes of a split, as in cat/1.jpg.
#pragma once

#include "data/sources/file_list.h"

namespace keel::data {

struct ClassFolders {
  /// None if most images lie in no folder. Looks through folders that only wrap the classes, but never into a class of
  /// the `training` images.
  static std::optional<ClassFolders> find(const FileSubset& images, std::optional<std::int64_t> level,
                                          const ClassFolders* training);

  /// Empty for an image outside the class folders.
  [[nodiscard]] std::string_view class_of(FileRef image) const;
  /// The names of the classes, sorted by their bytes.
  [[nodiscard]] std::vector<std::string> classes() const;
  [[nodiscard]] bool has_folder(std::string_view name) const;

  /// The folder that holds the classes, and the names of the folders directly in it.
  FileSubset top;
  std::vector<std::string> folders;
  /// At 1, a class is a folder in `top` with all that is below it. From 2 on, it is an image's folders from that level.
  std::int64_t level = 1;
  /// Whether the folders hold folders and no images, so that either level could be the classes.
  bool are_nested = false;
  /// A folder that is hardly a class: one named images or test, or one that holds the classes again.
  std::string odd_name;
};

}  // namespace keel::data

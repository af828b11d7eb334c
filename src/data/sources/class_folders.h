// The reading in which folders name the classes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/selection.h"

namespace keel::data {

struct ClassFolders {
  /// None if most images lie in no folder. Looks through folders that only wrap the classes, but never into a class of
  /// the `training` images.
  static std::optional<ClassFolders> find(const Selection& images, std::optional<std::int64_t> level,
                                          const ClassFolders* training);

  /// Empty for an image outside them.
  [[nodiscard]] std::string_view class_of(ListedFile image) const;
  /// Sorted by their bytes.
  [[nodiscard]] std::vector<std::string> classes() const;
  [[nodiscard]] bool has_folder(std::string_view name) const;
  /// "2 classes (cat, dog)"
  [[nodiscard]] std::string text() const;

  /// The folder that holds them, and the names of those directly in it.
  Selection top;
  std::vector<std::string> folders;
  /// At 1, a class is a folder in `top` with all that is below it. From 2 on, it is an image's folders from that level.
  std::int64_t level = 1;
  /// Whether the folders hold folders and no images, so that either could be the classes.
  bool are_groups = false;
  /// A folder that is hardly a class: one named images or test, or one that holds the classes again.
  std::string odd_name;
};

}  // namespace keel::data

#include "data/layout.h"

#include <algorithm>
#include <optional>

#include "core/log.h"
#include "core/text.h"
#include "data/folders.h"
#include "data/idx.h"

namespace keel::data {
namespace {

// In order of preference, and in any case.
const std::vector<std::string> kTrainNames{"train", "training"};
const std::vector<std::string> kValidationNames{"val", "valid", "validation", "test", "testing"};

Layout::Part idx_part(const std::optional<fs::path>& file) {
  if (!file) return {};
  return {.path = *file,
          .open = [path = *file] { return open_idx(path); },
          .class_names = [path = *file] { return open_idx(path).class_names; }};
}

Layout::Part folder_part(const std::optional<fs::path>& folder, Exif exif) {
  if (!folder) return {};
  return {.path = *folder,
          .open = [path = *folder, exif] { return open_class_folders(path, exif); },
          .class_names =
              [path = *folder] {
                std::vector<std::string> names = visible_folders(path);
                std::ranges::transform(names, names.begin(), printable);
                return names;
              }};
}

bool is_split_name(const std::string& name) {
  return std::ranges::count(kTrainNames, lowercase(name)) + std::ranges::count(kValidationNames, lowercase(name)) > 0;
}

}  // namespace

Layout recognise(const fs::path& root, Exif exif) {
  const auto idx_train = find_idx_images(root, "train");
  const auto idx_t10k = find_idx_images(root, "t10k");
  const auto idx_test = idx_t10k ? idx_t10k : find_idx_images(root, "test");
  if (idx_train || idx_test) return {.train = idx_part(idx_train), .validation = idx_part(idx_test)};

  // Beside bus/ and car/, a folder train/ that holds images itself is a class.
  const std::vector<std::string> folders = visible_folders(root);
  const auto holds_classes = [&](const std::string& name) {
    return is_split_name(name) && !visible_folders(root / name).empty();
  };
  if (folders.empty() ||
      (std::ranges::none_of(folders, holds_classes) && !std::ranges::all_of(folders, is_split_name))) {
    return {.train = folder_part(root, exif)};
  }
  const auto find = [&](const std::vector<std::string>& names) -> std::optional<fs::path> {
    for (const std::string& name : names) {
      const auto found = std::ranges::find(folders, name, lowercase);
      if (found != folders.end()) return root / *found;
    }
    return std::nullopt;
  };
  const auto validation = find(kValidationNames);
  std::vector<std::string> others = folders;
  std::erase_if(others, is_split_name);
  if (!validation && !others.empty()) {
    log::warn("ignoring {} in {}; a folder of validation images must be named val", list_some(others), root.string());
  }
  return {.train = folder_part(find(kTrainNames), exif), .validation = folder_part(validation, exif)};
}

}  // namespace keel::data

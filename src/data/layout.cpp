#include "data/layout.h"

#include <algorithm>
#include <optional>

#include "core/log.h"
#include "core/text.h"
#include "data/folders.h"
#include "data/idx.h"
#include "data/sources/archive_parts.h"
#include "data/sources/archive_sets.h"
#include "data/sources/labelling.h"
#include "data/sources/manifest.h"
#include "data/sources/walk.h"

namespace keel::data {
namespace {

Layout::Part part_at(const fs::path& path, const std::function<Split()>& open) {
  return {.path = path, .open = open, .class_names = [open] { return open().class_names; }};
}

Layout::Part idx_part(const std::optional<fs::path>& file) {
  return file ? part_at(*file, [path = *file] { return open_idx(path); }) : Layout::Part();
}

Layout::Part folder_part(const fs::path& folder, const Reading& reading) {
  return {.path = folder,
          .open = [=] { return open_folder(folder, reading); },
          .class_names = [=] { return classes_in_folder(folder, reading); }};
}

Layout::Part archive_part(const std::vector<std::string>& archives, const Reading& reading) {
  if (archives.empty()) return {};
  const fs::path first = archives.front();
  return part_at(first, [=] { return reading.open(index_archives(first, archives, reading)); });
}

Layout::Part list_part(const fs::path& root, const Contents& contents, std::string_view ending,
                       const Reading& reading) {
  const auto found =
      std::ranges::find_if(contents.files, [&](const std::string& name) { return name.ends_with(ending); });
  if (found == contents.files.end()) return {};
  const fs::path list = root / *found;
  return part_at(list, [=] {
    const auto build = [&](Survey& survey) { return index_listed_files({.path = list.string()}, survey); };
    return reading.open(reading.cache.get_one(list, {"list"}, build));
  });
}

/// Only a look inside shows whether they hold splits, so they are listed at once.
Layout archived_layout(const fs::path& place, const std::vector<std::string>& archives, const Reading& reading) {
  std::vector<Index> indices = index_archived_data_set(place, archives, reading);
  const auto part = [&](Index& index) -> Layout::Part {
    if (index.size() == 0) return {};
    return part_at(place, [split = reading.open(std::move(index))] { return split; });
  };
  return {part(indices.at(0)), part(indices.at(1))};
}

/// Kaggle's ImageNet, from any level of its tree.
fs::path below_kaggle_folders(const fs::path& root) {
  for (const char* below : {"ILSVRC/Data/CLS-LOC", "Data/CLS-LOC", "CLS-LOC"}) {
    if (is_folder(root / below) && !is_folder(root / "train")) return root / below;
  }
  return root;
}

/// Looks at one folder.
class Recogniser {
 public:
  Recogniser(const fs::path& root, const Reading& reading)
      : root_(root), contents_(root), training_(reading), validating_(reading) {
    training_.labels.reset();
  }

  [[nodiscard]] Layout layout() const {
    if (const std::optional<Layout> found = of_idx_files()) return *found;
    if (const std::optional<Layout> found = of_split_folders()) return *found;
    if (const std::optional<Layout> found = of_lists()) return *found;
    if (const std::optional<Layout> found = of_archives()) return *found;
    return {.train = folder_part(root_, validating_)};
  }

  [[nodiscard]] Layout of_pack(const Manifest& manifest) const {
    const auto part = [&](const std::vector<Manifest::Shard>& shards) -> Layout::Part {
      if (shards.empty()) return {};
      return {.path = root_ / shards.front().file,
              .open = [root = root_, shards,
                       reading = training_] { return archive_part(whole_shards(root, shards), reading).open(); },
              .class_names = [names = manifest.class_names] { return names; }};
    };
    return {part(manifest.train), part(manifest.validation)};
  }

 private:
  [[nodiscard]] std::optional<Layout> of_idx_files() const {
    const auto may_be_idx = [](const std::string& name) { return name.find("-ubyte") != std::string::npos; };
    if (std::ranges::none_of(contents_.files, may_be_idx)) return std::nullopt;
    const auto train = find_idx_images(root_, "train");
    const auto t10k = find_idx_images(root_, "t10k");
    const auto test = t10k ? t10k : find_idx_images(root_, "test");
    if (!train && !test) return std::nullopt;
    return Layout{idx_part(train), idx_part(test)};
  }

  [[nodiscard]] std::optional<Layout> of_split_folders() const {
    const auto splits = find_split_folders(contents_.folders, [&](const std::string& name) {
      const Contents inner(root_ / name);
      const bool has_label_file = role_of(name) == Role::kTrain && names_labels(name);
      return !inner.folders.empty() || has_label_file ||
             (!inner.has_images() && std::ranges::any_of(inner.files, has_archive_extension));
    });
    if (!splits) return std::nullopt;
    Layout layout;
    layout.train = splits->train.empty() ? archive_part(usable_archives(root_, archives(Role::kTrain)), training_)
                                         : folder_part(root_ / splits->train, training_);
    if (!splits->validation.empty()) {
      layout.validation = folder_part(root_ / splits->validation, validating_);
      return layout;
    }
    std::vector<std::string> others = contents_.folders;
    std::erase_if(others, is_split_name);
    if (!others.empty()) {
      log::warn("ignoring {} in {}; a folder of validation images must be named val", list_some(others),
                root_.string());
    }
    // Class folders alone hold images out, and a stored run must find them so again.
    const std::vector<std::string> beside = validation_archives();
    if (beside.empty()) return Layout{.train = folder_part(layout.train.path, validating_)};
    if (validating_.labels || !any_holds_images(root_, {splits->train})) {
      layout.validation = archive_part(usable_archives(root_, beside), validating_);
    } else {
      log::warn("ignoring {} beside the folder {}; unpack it into val", list_some(beside), layout.train.path.string());
    }
    return layout;
  }

  /// ImageNet-22k as Swin's and new-vrwkv's trainers list it.
  [[nodiscard]] std::optional<Layout> of_lists() const {
    Layout layout{list_part(root_, contents_, "map_train.txt", training_),
                  list_part(root_, contents_, "map_val.txt", training_)};
    if (!layout.train.open && !layout.validation.open) return std::nullopt;
    return layout;
  }

  [[nodiscard]] std::optional<Layout> of_archives() const {
    const std::vector<std::string> train = archives(Role::kTrain);
    const std::vector<std::string> validation = validation_archives();
    const std::vector<std::string> others = archives(Role::kNone);
    const bool has_splits = !train.empty() || !validation.empty();
    if (!has_splits && (others.empty() || contents_.has_images())) return std::nullopt;
    // Beside archives that are named for splits, one folder of images is no class.
    const auto holds_images = [&](const std::string& name) { return any_holds_images(root_, {name}); };
    if (std::ranges::count_if(contents_.folders, holds_images) > (has_splits ? 1 : 0)) return std::nullopt;
    if (!has_splits) {
      const std::vector<std::string> all = usable_archives(root_, others);
      return archived_layout(all.size() == 1 ? fs::path(all.front()) : root_, all, validating_);
    }
    if (!others.empty()) log::warn("ignoring {} in {}: not named for a split", list_some(others), root_.string());
    return Layout{archive_part(usable_archives(root_, train), validation.empty() ? validating_ : training_),
                  archive_part(usable_archives(root_, validation), validating_)};
  }

  /// Whether a label file is named after that folder.
  [[nodiscard]] bool names_labels(const std::string& folder) const {
    return std::ranges::any_of(likely_label_files(contents_.files, folder),
                               [](const std::string& file) { return role_of(file) != Role::kNone; }) &&
           std::ranges::count_if(contents_.folders, is_split_name) > 1;
  }
  [[nodiscard]] std::vector<std::string> archives(Role role) const { return archives_named_for(role, contents_.files); }
  [[nodiscard]] std::vector<std::string> validation_archives() const {
    return archives(archives(Role::kValidation).empty() ? Role::kTest : Role::kValidation);
  }

  fs::path root_;
  Contents contents_;
  Reading training_;
  Reading validating_;
};

}  // namespace

Layout recognise(const fs::path& root, Reading reading) {
  const fs::path place = root.has_filename() ? root : root.parent_path();
  const fs::path folder = is_folder(place) ? place : place.parent_path();
  const std::optional<Manifest> manifest = Manifest::find(folder);
  if (manifest) reading.class_names = manifest->class_names;
  reading.class_names_file = folder / (manifest ? Manifest::kFile : "classes.txt");
  if (!is_folder(place)) return archived_layout(place, {place.string()}, reading);
  const Recogniser recogniser(below_kaggle_folders(place), reading);
  return manifest ? recogniser.of_pack(*manifest) : recogniser.layout();
}

}  // namespace keel::data

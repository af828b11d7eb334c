#include "data/layout.h"

#include <algorithm>
#include <iterator>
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
  return {.path = path, .open = open, .classes = open};
}

Layout::Part idx_part(const std::optional<fs::path>& file) {
  return file ? part_at(*file, [path = *file] { return open_idx(path); }) : Layout::Part();
}

Layout::Part folder_part(const fs::path& folder, const Reading& reading) {
  return {.path = folder,
          .open = [=] { return open_folder(folder, reading); },
          .classes = [=] { return classes_in_folder(folder, reading); }};
}

Layout::Part archive_part(const std::vector<std::string>& archives, const Reading& reading) {
  if (archives.empty()) return {};
  const fs::path first = archives.front();
  return part_at(first, [=] { return reading.open(index_archives(first, archives, reading)); });
}

Layout::Part list_part(const fs::path& root, const Contents& contents, std::string_view ending,
                       const Reading& reading) {
  std::vector<std::string> lists;
  std::ranges::copy_if(contents.files, std::back_inserter(lists), [&](const std::string& name) {
    return name.ends_with(ending) && is_json_list_of_images((root / name).string());
  });
  if (lists.empty()) return {};
  if (lists.size() > 1) {
    throw InputError(fmt::format("{} has several lists for one split: {}.", root.string(), list_some(lists)),
                     "Move all but one away.");
  }
  const fs::path list = root / lists.front();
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
    refuse_dead_splits();
    const std::optional<SplitFolders> splits =
        find_split_folders(contents_.folders, [&](const std::string& name) { return is_split(name); });
    if (const std::optional<Layout> found = of_lists(splits)) return *found;
    if (splits) return of_split_folders(*splits);
    if (const std::optional<Layout> found = of_archives()) return *found;
    return {.train = folder_part(root_, validating_)};
  }

  [[nodiscard]] Layout of_pack(const Manifest& manifest) const {
    const auto part = [&](const std::vector<Manifest::Shard>& shards) -> Layout::Part {
      if (shards.empty()) return {};
      return {.path = root_ / shards.front().file,
              .open = [root = root_, shards,
                       reading = training_] { return archive_part(whole_shards(root, shards), reading).open(); },
              .classes = [classes = Split{.class_names = manifest.class_names, .numbered = manifest.numbered},
                          reading = training_] { return reading.with_class_names(classes); }};
    };
    warn_of_unused_labels("a pack");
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
    warn_of_unused_labels("IDX files");
    return Layout{idx_part(train), idx_part(test)};
  }

  [[nodiscard]] Layout of_split_folders(const SplitFolders& splits) const {
    const Layout::Part validation = validation_beside(splits);
    const Reading& reading = validation.open ? training_ : validating_;
    return {splits.train.empty() ? split_archives(archives(Role::kTrain), reading)
                                 : folder_part(root_ / splits.train, reading),
            validation};
  }

  [[nodiscard]] Layout::Part validation_beside(const SplitFolders& splits) const {
    const std::string& folder = splits.validation;
    if (role_of(folder) == Role::kValidation) return folder_part(root_ / folder, validating_);
    const std::vector<std::string> beside = folder.empty() ? validation_archives() : archives(Role::kValidation);
    std::vector<std::string> others = contents_.folders;
    std::erase_if(others, [&](const std::string& name) {
      return is_split_name(name) || ((!folder.empty() || !beside.empty()) && !holds_images(name));
    });
    if (folder.empty() && beside.empty()) std::ranges::copy(archives(Role::kNone), std::back_inserter(others));
    warn_of_unknown_splits(others);
    if (!beside.empty()) {
      // Class folders alone hold images out or take test/, and a stored run must find them so again.
      if (validating_.labels || !has_class_folders(splits.train) || !(folder.empty() || has_class_folders(folder))) {
        return split_archives(beside, validating_);
      }
      log::warn("ignoring {} beside the folder {}{}; unpack it into val", list_some(beside),
                (root_ / splits.train).string(), folder.empty() ? "" : ", and evaluating on " + folder);
    }
    return folder.empty() ? Layout::Part() : folder_part(root_ / folder, validating_);
  }

  /// ImageNet-22k as Swin's and new-vrwkv's trainers list it. The lists may well divide a folder named train.
  [[nodiscard]] std::optional<Layout> of_lists(const std::optional<SplitFolders>& splits) const {
    Layout layout{list_part(root_, contents_, "map_train.txt", training_),
                  list_part(root_, contents_, "map_val.txt", training_)};
    if (!layout.train.open && !layout.validation.open) return std::nullopt;
    if (splits && !layout.train.open) {
      log::warn("ignoring {}: there is no such list of the training images", layout.validation.path.string());
      return std::nullopt;
    }
    if (splits) log::info("reading the images that {} lists, not the folders beside it", layout.train.path.string());
    if (splits && !splits->validation.empty() && !layout.validation.open) {
      layout.validation = folder_part(root_ / splits->validation, validating_);
    } else {
      warn_of_unused_labels("lists of images");
    }
    return layout;
  }

  [[nodiscard]] std::optional<Layout> of_archives() const {
    const std::vector<std::string> train = archives(Role::kTrain);
    const std::vector<std::string> validation = validation_archives();
    const std::vector<std::string> others = archives(Role::kNone);
    const bool has_splits = !train.empty() || !validation.empty();
    if (!has_splits && (others.empty() || contents_.has_images())) return std::nullopt;
    // Beside archives that are named for splits, one folder of images is no class.
    std::vector<std::string> folders;
    for (auto name = contents_.folders.begin(); name != contents_.folders.end() && folders.size() < 2; ++name) {
      if (holds_images(*name)) folders.push_back(*name);
    }
    if (folders.size() > (has_splits ? 1U : 0U)) {
      if (!validation.empty()) {
        log::warn("ignoring {} beside the class folders of {}", list_some(validation), root_.string());
      }
      return std::nullopt;
    }
    if (validation.empty()) warn_of_unknown_splits(folders);
    if (!has_splits) {
      const std::vector<std::string> all = usable_archives(root_, others);
      return archived_layout(all.size() == 1 ? fs::path(all.front()) : root_, all, validating_);
    }
    if (!others.empty()) log::warn("ignoring {} in {}: not named for a split", list_some(others), root_.string());
    return Layout{split_archives(train, validation.empty() ? validating_ : training_),
                  split_archives(validation, validating_)};
  }

  /// Of a folder with the name of a split: whether it is one, or a class beside others.
  [[nodiscard]] bool is_split(const std::string& name) const {
    const Contents inner(root_ / name);
    if (!inner.folders.empty()) return true;
    if (!inner.has_images()) return std::ranges::any_of(inner.files, has_archive_extension);
    const bool has_partner = std::ranges::count_if(contents_.folders, is_split_name) > 1;
    if (has_partner && !label_files_on_disk(contents_.files, name, root_).empty()) return true;
    return std::ranges::all_of(contents_.folders,
                               [&](const std::string& other) { return is_split_name(other) || !holds_images(other); });
  }

  /// Without this, a disk that is not mounted would change the splits.
  void refuse_dead_splits() const {
    const bool has_validation = std::ranges::any_of(contents_.folders, [](const std::string& name) {
      return is_split_name(name) && role_of(name) == Role::kValidation;
    });
    for (const std::string& name : contents_.files) {
      if (!is_split_name(name) || !is_dead_link(root_ / name)) continue;
      const std::string cause = (root_ / name).string() + " is a dead link";
      if (!has_validation) throw InputError(cause + ".", "Restore what it leads to, or remove it.");
      log::warn("{}", cause);
    }
  }

  void warn_of_unknown_splits(const std::vector<std::string>& names) const {
    if (names.empty()) return;
    log::warn("ignoring {} in {}; a folder of validation images must be named val", list_some(names), root_.string());
  }
  void warn_of_unused_labels(std::string_view what) const {
    if (!validating_.labels || validating_.ignores_labels) return;
    log::warn("ignoring data.labels: {} holds {}, with labels of its own", root_.string(), what);
  }

  [[nodiscard]] bool holds_images(const std::string& folder) const { return any_holds_images(root_, {folder}); }
  [[nodiscard]] bool has_class_folders(const std::string& folder) const {
    return !folder.empty() && any_holds_images(root_ / folder, Contents(root_ / folder).folders);
  }
  [[nodiscard]] Layout::Part split_archives(const std::vector<std::string>& files, const Reading& reading) const {
    return archive_part(archives_of_one_split(root_, files), reading);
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
  reading.class_names_file = folder / "classes.txt";
  if (manifest && !(manifest->numbered && path_exists(reading.class_names_file))) {
    reading.class_names_file = folder / Manifest::kFile;
    reading.class_names = manifest->class_names;
    reading.stays_numbered = manifest->numbered;
  }
  if (!is_folder(place)) return archived_layout(place, {place.string()}, reading);
  const Recogniser recogniser(below_kaggle_folders(place), reading);
  return manifest ? recogniser.of_pack(*manifest) : recogniser.layout();
}

}  // namespace keel::data

#include "data/sources/layout.h"

#include <algorithm>
#include <optional>

#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/archives/manifest.h"
#include "data/sources/idx.h"
#include "data/sources/labels/labelling.h"
#include "data/sources/list_files.h"
#include "data/sources/recognition.h"
#include "data/sources/split_folders.h"

namespace keel::data {
namespace {

/// It is opened once, however often it is asked for.
Layout::Part part_at(const fs::path& path, const std::function<Split()>& open) {
  const auto once = [open, split = std::make_shared<std::optional<Split>>()] {
    return *split ? **split : split->emplace(open());
  };
  return {.path = path, .open = once, .classes = once};
}

Layout layout_of_tree(const fs::path& root, const LayoutOptions& reading) {
  const auto indices = std::make_shared<std::vector<Index>>(index_data_set(root, reading));
  const auto part = [&](std::size_t split, const char* name) -> Layout::Part {
    if (indices->at(split).place.empty()) return {};
    return part_at(indices->at(split).place, [=] {
      Index& index = indices->at(split);
      return reading.open(index.refusal.empty() ? std::move(index) : index, name);
    });
  };
  return {part(0, "train"), part(1, "val")};
}

std::optional<Layout> layout_of_pack(const fs::path& root, const std::optional<Manifest>& manifest,
                                     const LayoutOptions& reading) {
  if (!manifest) return std::nullopt;
  const auto part = [&](const std::vector<Manifest::Shard>& shards) -> Layout::Part {
    if (shards.empty()) return {};
    const fs::path first = root / shards.front().file;
    Layout::Part found = part_at(first, [=] {
      std::vector<std::string> files = whole_shards(root, shards);
      const auto build = [&](Survey& survey) {
        Listing listing;
        add_archives(listing, "", files, survey);
        Index index = (reading.ignores_labels ? leave_unlabelled : label_by_samples)(Selection(listing));
        for (const Stamp& stamp : survey.stamps()) index.stamp = make_key(index.stamp, stamp.key());
        return index;
      };
      std::vector<std::string> inputs = reading.inputs();
      inputs.insert(inputs.end(), files.begin(), files.end());
      return reading.open(reading.cache.get_one(first, inputs, build), "shards");
    });
    found.classes = [reading, classes = Split{.class_names = manifest->class_names, .numbered = manifest->numbered}] {
      return reading.with_class_names(classes);
    };
    return found;
  };
  return Layout{part(manifest->train), part(manifest->validation)};
}

std::optional<Layout> layout_of_idx_files(const fs::path& root, const std::vector<std::string>& files) {
  if (std::ranges::none_of(files, [](const auto& name) { return name.find("-ubyte") != std::string::npos; })) return {};
  const auto part = [](const std::optional<fs::path>& file) -> Layout::Part {
    if (!file) return {};
    return part_at(*file, [path = *file] {
      Split split = open_idx(path);
      split.origin = path.string();
      return split;
    });
  };
  const auto t10k = find_idx_images(root, "t10k");
  const Layout layout{part(find_idx_images(root, "train")), part(t10k ? t10k : find_idx_images(root, "test"))};
  return layout.train.open || layout.validation.open ? std::optional(layout) : std::nullopt;
}

/// ImageNet-22k as Swin's and new-vrwkv's trainers list it. Its folders are too large to be listed too.
std::optional<Layout> layout_of_lists(const fs::path& root, const std::vector<std::string>& files,
                                      const LayoutOptions& reading) {
  constexpr std::int64_t kStart = 8192;
  const auto part = [&](std::string_view ending) -> Layout::Part {
    std::vector<std::string> lists = files;
    std::erase_if(lists, [&](const std::string& name) {
      return !name.ends_with(ending) || !is_json_list_of_images(File::open_to_read(root / name).read_start(kStart));
    });
    if (lists.empty()) return {};
    if (lists.size() > 1) {
      throw InputError(fmt::format("{} has several lists for one split: {}.", root.string(), list_some(lists)),
                       "Move all but one away.");
    }
    const fs::path list = root / lists.front();
    return part_at(list, [=] {
      const auto build = [&](Survey& survey) { return index_listed_files(list.string(), survey); };
      return reading.open(reading.cache.get_one(list, {"list"}, build), "listed");
    });
  };
  Layout layout{part("map_train.txt"), part("map_val.txt")};
  if (!layout.train.open && (!layout.validation.open || is_folder(root / "train"))) return std::nullopt;
  if (!layout.validation.open && is_folder(root / "val")) {
    layout.validation = layout_of_tree(root / "val", reading).train;
  }
  return layout;
}

/// For data that states its own splits and classes.
Layout as_stated(Layout layout, const fs::path& root, const DataSettings& data) {
  const bool holds_out = data.val_split == kHoldoutSplit && layout.train.open;
  for (const auto& [key, is_set] : {std::pair{"data.labels", data.labels.has_value()},
                                    {"data.layout", data.layout != "auto"},
                                    {"data.class_level", data.class_level.has_value()},
                                    {"data.label_column", data.label_column.has_value()},
                                    {"data.train_split", data.train_split.has_value()},
                                    {"data.val_split", data.val_split && !holds_out}}) {
    if (!is_set) continue;
    throw InputError(fmt::format("{} is set, but {} has splits and labels of its own.", key, root.string()),
                     fmt::format("Use {}=auto.", key));
  }
  if (holds_out) layout.validation = {};
  return layout;
}

}  // namespace

Layout find_layout(const fs::path& root, LayoutOptions reading) {
  const fs::path place = root.has_filename() ? root : root.parent_path();
  const fs::path folder = is_folder(place) ? place : place.parent_path();
  const std::optional<Manifest> manifest = Manifest::find(folder);
  reading.class_names_file = folder / "classes.txt";
  if (manifest && !(manifest->numbered && path_exists(reading.class_names_file))) {
    reading.class_names_file = folder / Manifest::kFile;
    reading.class_names = manifest->class_names;
    reading.stays_numbered = manifest->numbered;
  }
  if (!is_folder(place)) return layout_of_tree(place, reading);
  const std::vector<std::string> files = other_files_in(place);
  std::optional<Layout> stated = layout_of_pack(place, manifest, reading);
  if (!stated) stated = layout_of_idx_files(place, files);
  if (!stated) stated = layout_of_lists(place, files, reading);
  return stated ? as_stated(*stated, place, reading.data) : layout_of_tree(place, reading);
}

}  // namespace keel::data

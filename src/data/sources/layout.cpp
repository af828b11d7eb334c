#include "data/sources/layout.h"

#include <spdlog/fmt/fmt.h>

#include <set>

#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/archives/manifest.h"
#include "data/sources/idx.h"
#include "data/sources/index/build_index.h"
#include "data/sources/index/indexed_source.h"
#include "data/sources/labels/find_label_files.h"
#include "data/sources/labels/metadata.h"
#include "data/sources/list_files.h"
#include "data/sources/parquet/parquet_data.h"
#include "data/sources/splits.h"

namespace keel::data {
namespace {

/// All in the options that decides what an index holds, followed by `more`.
std::vector<std::string> cache_inputs(const LayoutOptions& options, const std::vector<std::string>& more) {
  const DataSettings& data = options.data;
  const std::string flags =
      fmt::format("{} {} {} {} {} {} {}", options.ignores_labels, options.takes_every_folder, options.takes_every_split,
                  options.skips_later_formats, data.layout, data.class_level.value_or(0), data.max_unlabelled);
  std::vector<std::string> inputs{flags,
                                  data.train_split.value_or(""),
                                  data.val_split.value_or(""),
                                  data.label_column.value_or(""),
                                  data.labels.value_or("").string(),
                                  data.label_separator.value_or(""),
                                  data.empty_cells};
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

/// Classes that are numbers take their names from classes.txt or the manifest, if there is one.
Split with_class_names(Split split, const LayoutOptions& options) {
  if (!split.numbered || !path_exists(options.class_names_file)) return split;
  const std::string file = options.class_names_file.string();
  std::vector<std::string> names = declared_classes(options);
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (seen.insert(name).second) continue;
    throw InputError(file + " names the class " + excerpt(name) + " twice.", "Give each class a name of its own.");
  }
  if (split.class_names.size() > names.size()) {
    throw InputError(fmt::format("the data has the class number {}, but {} names only {}.",
                                 split.class_names.size() - 1, file, count_of(std::ssize(names), "class", "classes")),
                     "Name every class there, in the order of their numbers from 0.");
  }
  split.class_names = std::move(names);
  split.numbered = options.stays_numbered;
  return split;
}

/// `name` tells the cached digests of this index from those of others in the same place.
Split open_split(Index index, const std::string& name, const LayoutOptions& options) {
  return with_class_names(open_index(std::move(index), options.cache, cache_inputs(options, {name})), options);
}

/// The part is opened once, however often it is asked for.
Layout::Part part_at(const fs::path& path, const std::function<Split()>& open) {
  const auto once = [open, split = std::make_shared<std::optional<Split>>()] {
    return *split ? **split : split->emplace(open());
  };
  return {.path = path, .open = once, .classes = once};
}

Layout layout_of_files(const fs::path& root, const LayoutOptions& options) {
  const auto beside = options.ignores_labels ? std::vector<std::string>() : label_files_beside(root);
  const auto build = [&](Dependencies& dependencies) {
    return index_splits(root, list_files(root, options, dependencies), beside, options, dependencies);
  };
  std::vector<Index> indices = options.cache.get(root, cache_inputs(options, beside), build);
  const auto part = [&](Index& found, const char* name) -> Layout::Part {
    if (found.place.empty()) return {};
    const auto index = std::make_shared<Index>(std::move(found));
    return part_at(index->place, [=] {
      throw_stored_error(*index);
      return open_split(std::move(*index), name, options);
    });
  };
  return {part(indices.at(0), "train"), part(indices.at(1), "val")};
}

Layout::Part part_of_pack(const fs::path& root, const Manifest& manifest, const std::vector<Manifest::Shard>& shards,
                          const LayoutOptions& options) {
  if (shards.empty()) return {};
  const fs::path first = root / shards.front().file;
  Layout::Part part = part_at(first, [=] {
    if (manifest.class_names.empty() && !options.ignores_labels) {
      throw NoLabels(root.string() + " was packed without labels.", "Give the images classes, and pack them again.");
    }
    const std::vector<std::string> files = whole_shards(root, shards);
    const auto build = [&](Dependencies& dependencies) {
      FileList list;
      add_archives(list, "", files, dependencies);
      const FileSubset images = FileSubset::all_of(list);
      if (options.ignores_labels) return index_without_labels(images);
      std::optional<Index> by_json = index_by_json_members(images, options);
      return by_json ? *std::move(by_json) : index_by_samples(images);
    };
    return open_split(options.cache.get_one(first, cache_inputs(options, files), build), "shards", options);
  });
  const Split classes{.class_names = manifest.class_names, .numbered = manifest.numbered};
  part.classes = [=] { return with_class_names(classes, options); };
  return part;
}

Layout::Part part_of_parquet(const ParquetPart& own, const LayoutOptions& options) {
  if (own.files.empty()) return {};
  Layout::Part part = part_at(own.files.front(), [=] {
    const auto build = [&](Dependencies& dependencies) { return index_parquet(own, options, dependencies); };
    const std::vector<std::string> inputs = cache_inputs(options, own.cache_inputs());
    return with_class_names(open_index(options.cache.get_one(own.files.front(), inputs, build), options.cache, inputs),
                            options);
  });
  const Split classes{.class_names = own.class_names, .numbered = own.only_numbers_classes()};
  if (!own.class_names.empty()) part.classes = [=] { return with_class_names(classes, options); };
  return part;
}

std::optional<Layout> layout_of_idx_files(const fs::path& root, const std::vector<std::string>& files,
                                          bool ignores_labels) {
  if (std::ranges::none_of(files, [](const auto& name) { return name.find("-ubyte") != std::string::npos; })) return {};
  const auto part = [&](const char* split) -> Layout::Part {
    const std::optional<fs::path> file = find_idx_images(root, split);
    return file ? part_at(*file, [=] { return open_idx(*file, ignores_labels); }) : Layout::Part();
  };
  Layout layout{part("train"), part("t10k")};
  if (!layout.validation.open) layout.validation = part("test");
  return layout.train.open || layout.validation.open ? std::optional(layout) : std::nullopt;
}

/// ImageNet-22k as Swin's and new-vrwkv's trainers list it. Its folders are too large to be listed too.
std::optional<Layout> layout_of_lists(const fs::path& root, const std::vector<std::string>& files,
                                      const LayoutOptions& options) {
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
      const auto build = [&](Dependencies& dependencies) { return index_json_list(list.string(), dependencies); };
      return open_split(options.cache.get_one(list, {"list"}, build), "listed", options);
    });
  };
  Layout layout{part("map_train.txt"), part("map_val.txt")};
  if (!layout.train.open && (!layout.validation.open || is_folder(root / "train"))) return std::nullopt;
  if (!layout.validation.open && is_folder(root / "val")) {
    layout.validation = layout_of_files(root / "val", options).train;
  }
  return layout;
}

/// Refuses the settings that would choose splits and classes for data that states its own.
Layout with_own_splits(Layout layout, const fs::path& root, const DataSettings& data) {
  const bool holds_out = data.val_split == kHoldoutSplit && layout.train.open;
  for (const auto& [key, is_set] : {std::pair{"data.labels", data.labels.has_value()},
                                    {"data.layout", data.layout != "auto"},
                                    {"data.class_level", data.class_level.has_value()},
                                    {"data.label_column", data.label_column.has_value()},
                                    {"data.label_separator", data.label_separator.has_value()},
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

Layout find_layout(const fs::path& root, LayoutOptions options) {
  const fs::path place = root.has_filename() ? root : root.parent_path();
  const fs::path folder = is_folder(place) ? place : place.parent_path();
  const std::optional<Manifest> manifest = Manifest::find(folder);
  options.class_names_file = folder / "classes.txt";
  if (manifest && !(manifest->numbered && path_exists(options.class_names_file))) {
    options.class_names_file = folder / Manifest::kFile;
    options.class_names = manifest->class_names;
    options.stays_numbered = manifest->numbered;
  }
  const bool is_pack = manifest && is_folder(place);
  if (const auto parquet = is_pack ? std::nullopt : find_parquet_data(place, options)) {
    return {part_of_parquet(parquet->train, options), part_of_parquet(parquet->validation, options)};
  }
  if (options.data.image_column && !options.takes_every_split) {
    throw InputError(fmt::format("data.image_column is set, but {} has no Parquet files.", place.string()),
                     "Use data.image_column=auto.");
  }
  if (!is_folder(place)) return layout_of_files(place, options);
  const std::vector<std::string> files = other_files_in(place);
  std::optional<Layout> stated;
  if (manifest) {
    stated = {part_of_pack(place, *manifest, manifest->train, options),
              part_of_pack(place, *manifest, manifest->validation, options)};
  }
  if (!stated) stated = layout_of_idx_files(place, files, options.ignores_labels);
  if (!stated && !options.takes_every_split) stated = layout_of_lists(place, files, options);
  return stated ? with_own_splits(*stated, place, options.data) : layout_of_files(place, options);
}

}  // namespace keel::data

#include "data/sources/index/build_index.h"

#include <spdlog/fmt/fmt.h>

#include <fstream>
#include <unordered_set>

#include "core/text.h"
#include "data/sources/index/class_table.h"

namespace keel::data {
namespace {

Index start_index(const FileSubset& images, std::string labelled_by) {
  const FileList& list = *images.list;
  Index index{.prefix = list.root + images.prefix,
              .archives = list.archives,
              .place = images.place(),
              .labelled_by = std::move(labelled_by),
              .stamp = list.stamp};
  for (const FileRef link : images.dead_links) index.dead_links.push_back(list.path(*link));
  return index;
}

}  // namespace

Index index_by_folders(const FileSubset& images, const ClassFolders& folders, std::vector<std::string> empty) {
  Index index = start_index(folders.top, "their folders");
  std::vector<std::string> names = std::move(empty);
  std::ranges::move(folders.classes(), std::back_inserter(names));
  std::ranges::sort(names);
  std::map<std::string, std::int32_t> by_composed_name;
  std::map<std::string_view, std::int32_t> labels;
  for (const std::string& name : names) {
    const auto [known, is_new] = by_composed_name.emplace(composed(name), std::ssize(index.class_names));
    labels[name] = known->second;
    if (is_new) index.class_names.push_back(printable(name));
    index.fingerprint = hash_text(index.fingerprint, name);
  }
  for (const FileRef image : images.images) {
    if (const std::string_view name = folders.class_of(image); name.empty()) {
      index.skip(images.list->path(*image));
    } else {
      index.add(folders.top.name(image), labels.at(name), image->location);
    }
  }
  for (const FileRef other : folders.top.others) index.skip(images.list->path(*other));
  index.warn_of_skipped("not an image by its name, outside the class folders, or a loop");
  return index;
}

Index index_by_samples(const FileSubset& images) {
  Index index = start_index(images, "their .cls members");
  ClassTable classes;
  for (const FileRef image : images.images) {
    if (image->label < 0) {
      index.skip(images.list->path(*image));
    } else {
      classes.add(index, images.name(image), std::to_string(image->label), image->location);
      index.fingerprint = make_key(index.fingerprint, image->location.bytes);  // the keys of shards say little
    }
  }
  classes.finish(index);
  index.warn_of_skipped("an image without a class in a .cls member");
  return index;
}

Index index_by_label_file(const FileSubset& images, const Match& match) {
  match.throw_any_problem();
  Index index = start_index(images, match.file->path);
  ClassTable classes;
  for (const std::string& name : match.file->classes) classes.declare(name);
  std::unordered_set<FileRef> labelled;
  for (const auto& [image, row] : match.pairs) {
    if (row->label.empty()) continue;
    classes.add(index, images.name(image), row->label, image->location);
    labelled.insert(image);
  }
  classes.finish(index);
  for (const FileRef image : images.images) {
    if (!labelled.contains(image)) index.skip(images.list->path(*image));
  }
  index.warn_of_skipped("an image whose label is missing in " + match.file->path);
  if (!match.file->warning.empty()) index.warnings.push_back(match.file->warning);
  return index;
}

Index index_without_labels(const FileSubset& images) {
  Index index = start_index(images, "");
  for (const FileRef image : images.images) index.add(images.name(image), 0, image->location);
  return index;
}

Index index_json_list(const std::string& list, Dependencies& dependencies) {
  constexpr std::int64_t kTries = 16;
  dependencies.add(list);
  Index index{.prefix = (fs::path(list).parent_path() / "").string(),
              .place = list,
              .labelled_by = "that list",
              .stamp = FileStamp::of(list).key()};
  ClassTable classes;
  std::ifstream stream(list, std::ios::binary);
  read_json_list(stream, list, [&](const LabelRow& row) {
    classes.add(index, row.path, row.label);
    dependencies.count(1);
  });
  classes.finish(index);
  for (std::int64_t i = 0; i < kTries; ++i) {
    if (path_exists(index.path(i * index.size() / kTries))) return index;
  }
  throw InputError(fmt::format("{} lists images that are not there, such as {}.", list, index.path(0)),
                   "Put the list in the folder from which its paths start.");
}

}  // namespace keel::data

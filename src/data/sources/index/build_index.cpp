#include "data/sources/index/build_index.h"

#include <spdlog/fmt/fmt.h>

#include <fstream>
#include <set>
#include <unordered_set>

#include "core/text.h"

namespace keel::data {
namespace {

/// Collects the classes that a label file or the shards give to images, as names or as numbers.
class ClassTable {
 public:
  /// Adds the image to the index, with a label that stands until `finish`.
  void add(Index& index, std::string_view image, std::string_view label, const Location& location = {}) {
    const std::size_t slash = image.rfind('/');
    const std::string_view folder = slash == std::string_view::npos ? "" : base_name(image.substr(0, slash));
    auto found = classes_.find(label);
    if (found == classes_.end()) {
      found = classes_.emplace(label, Class{static_cast<std::int32_t>(classes_.size()), std::string(folder)}).first;
    }
    if (found->second.folder != folder) found->second.folder.clear();
    index.add(image, found->second.label, location);
    index.fingerprint = hash_text(index.fingerprint, label);
  }

  /// Names are numbered in the order of their bytes. Numbers are kept, and name their classes, unless each class has a
  /// folder of its own to be named after.
  void finish(Index& index) const {
    index.numbered = std::ranges::all_of(classes_, [](const auto& row) { return class_number(row.first).has_value(); });
    std::set<std::string_view> folders;
    for (const auto& [name, found] : classes_) folders.insert(found.folder);
    const bool has_folders = folders.size() == classes_.size() && folders.size() > 1 && !folders.contains("");

    std::vector<std::string>& names = index.class_names;
    std::vector<std::int32_t> labels(classes_.size());
    for (const auto& [name, found] : classes_) {
      const auto label = index.numbered ? class_number(name).value_or(0) : static_cast<std::int32_t>(names.size());
      while (std::ssize(names) <= label) names.push_back(std::to_string(names.size()));
      names[label] = printable(index.numbered && has_folders ? found.folder : name);
      labels[found.label] = label;
    }
    // A folder named by a number may clash with a class that has no image.
    if (index.numbered && std::set<std::string_view>(names.begin(), names.end()).size() < names.size()) {
      for (std::size_t label = 0; label < names.size(); ++label) names[label] = std::to_string(label);
    }
    for (std::int32_t& label : index.labels) label = labels[label];
  }

 private:
  struct Class {
    std::int32_t label = 0;
    /// The folder of its images. It is empty once two of them differ in that.
    std::string folder;
  };

  std::map<std::string, Class, std::less<>> classes_;
};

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

#include "data/sources/reading.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <functional>
#include <set>

#include "core/encoding.h"
#include "core/result_tables.h"
#include "core/text.h"
#include "data/sources/archives.h"
#include "data/sources/indexed_source.h"
#include "data/sources/labelling.h"
#include "data/sources/names.h"
#include "data/sources/walk.h"

namespace keel::data {
namespace {

/// Nothing if the folder cannot be read, which is no fault of the data.
std::vector<std::string> files_beside(const fs::path& place) {
  std::vector<std::string> files;
  std::error_code error;
  const fs::path folder = place.has_parent_path() ? place.parent_path() : ".";
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    if (!is_junk(it->path().filename().string())) files.push_back(it->path().string());
  }
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> read_class_names(const fs::path& file) {
  constexpr std::int64_t kMostBytes = 64 << 20;
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string& line : split(decode_text(read_file(file, kMostBytes)), '\n')) {
    if (trim(line).empty()) continue;
    if (!seen.insert(names.emplace_back(printable(trim(line)))).second) {
      throw InputError(fmt::format("{} names the class {} twice.", file.string(), excerpt(names.back())),
                       "Give each class a name of its own.");
    }
  }
  return names;
}

/// The first folder or archive of each role before `role` whose likeliest label file is `file`.
std::vector<std::string> splits_that_take(const std::string& file, const std::vector<std::string>& beside, Role role) {
  std::vector<std::string> splits;
  for (const Role other : {Role::kTrain, Role::kValidation}) {
    const auto found = std::ranges::find_if(beside, [&](const std::string& path) {
      const std::string_view name = base_name(path);
      return role_of(name) == other && (is_split_name(name) ? is_folder(path) : has_archive_extension(name));
    });
    if (other >= role || found == beside.end()) continue;
    const std::string_view stem = without_extension(base_name(*found));
    if (label_files_on_disk(beside, stem) == std::vector{file}) splits.push_back(*found);
  }
  return splits;
}

/// Whether a split has neither class folders, nor samples with classes, nor a label file inside.
bool needs_labels_beside(const std::string& split, Survey& survey) {
  const std::string_view stem = without_extension(base_name(split));
  if (is_folder(split)) {
    survey.watch(split);
    Contents contents(split);
    const bool only_wraps = contents.folders == std::vector<std::string>{"images"};
    if (!only_wraps && (!contents.has_images() || any_holds_images(split, contents.folders))) return false;
    return label_files_on_disk(std::move(contents.files), stem, split).empty();
  }
  const Listing listing = list_archives({split}, survey);
  const Selection all(listing, "");
  const auto folder_of = [&](const Listing::Entry* entry) {
    return all.name(entry).substr(0, all.name(entry).rfind('/') + 1);
  };
  if (all.has_own_labels() ||
      std::ranges::adjacent_find(all.images, std::not_equal_to(), folder_of) != all.images.end()) {
    return false;
  }
  std::vector<std::string> files;
  files.reserve(all.others.size());
  for (const Listing::Entry* entry : all.others) files.emplace_back(all.name(entry));
  return likely_label_files(files, stem).empty();
}

}  // namespace

Split Reading::open(Index index) const { return with_class_names(open_index(std::move(index), exif)); }

Split Reading::with_class_names(Split split) const {
  if (!split.numbered || !path_exists(class_names_file)) return split;
  std::vector<std::string> names = class_names.empty() ? read_class_names(class_names_file) : class_names;
  if (split.class_names.size() > names.size()) {
    throw InputError(
        fmt::format("the data has the class number {}, but {} names only {}.", split.class_names.size() - 1,
                    class_names_file.string(), count_of(std::ssize(names), "class", "classes")),
        "Name every class there, in the order of their numbers from 0.");
  }
  split.class_names = std::move(names);
  split.numbered = stays_numbered;
  return split;
}

std::vector<std::string> label_files_on_disk(std::vector<std::string> files, std::string_view stem,
                                             const fs::path& folder) {
  std::erase_if(files, [&](const std::string& file) {
    return likely_label_files({file}, stem).empty() || is_result_table(folder / file);
  });
  return likely_label_files(files, stem);
}

LabelSearch::LabelSearch(const fs::path& place, std::string_view stem, const std::vector<std::string>& inside,
                         const Reading& reading)
    : place_(place), stem_(stem) {
  if (reading.ignores_labels) return;
  if (reading.labels) {
    files_ = {reading.labels->string()};
    is_binding_ = true;
    return;
  }
  std::vector<std::string> near = files_beside(place);
  const fs::path map = place.parent_path() / (stem_ + "_map.txt");
  if (!is_folder(place) && path_exists(map)) {
    files_ = {map.string()};
    is_binding_ = true;
    return;
  }
  // What lies beside any other folder is not part of the data, unless it is named after it.
  if (is_folder(place) && role_of(stem) == Role::kNone) {
    std::erase_if(near, [&](const std::string& file) { return !base_name(file).starts_with(stem); });
  }
  const std::vector<std::string> beside = near;
  for (const std::string& name : inside) {
    if (!has_image_extension(name)) near.push_back((place / name).string());
  }
  files_ = label_files_on_disk(std::move(near), stem);
  if (files_.size() == 1) rivals_ = splits_that_take(files_.front(), beside, role_of(stem));
  // Kaggle keeps them above ILSVRC/Data/CLS-LOC.
  fs::path above = place.parent_path();
  for (int level = 0; level < 3 && files_.empty(); ++level) {
    above = above.parent_path();
    const fs::path solution = above / fmt::format("LOC_{}_solution.csv", stem);
    if (path_exists(solution)) files_ = {solution.string()};
  }
}

std::vector<std::string> LabelSearch::inputs() const {
  std::vector<std::string> all{fmt::format("labels {} {}", is_binding_, files_.size())};
  all.insert(all.end(), files_.begin(), files_.end());
  all.insert(all.end(), rivals_.begin(), rivals_.end());
  return all;
}

LabelFile LabelSearch::file(Survey& survey) const {
  if (files_.size() == 1) {
    survey.watch(files_.front());
    const auto rival =
        std::ranges::find_if(rivals_, [&](const std::string& split) { return needs_labels_beside(split, survey); });
    return {.path = files_.front(), .split = role_of(stem_), .shared_with = rival == rivals_.end() ? "" : *rival};
  }
  const bool is_training = role_of(stem_) == Role::kTrain;
  if (!files_.empty()) {
    throw InputError(fmt::format("{} has several label files: {}.", place_.string(), list_some(files_)),
                     is_training ? "Move all but one away." : "Choose one with data.labels=FILE.");
  }
  throw NoLabels(
      fmt::format("{} has images, but none in a class folder, and no label file.", place_.string()),
      fmt::format(
          "Put {}.txt beside it, with an image and its class on each line{}. Or give each class a folder, as "
          "in cat/1.jpg.{}",
          role_of(stem_) == Role::kValidation ? "val" : stem_,
          is_training ? "" : " (for ImageNet, Kaggle's LOC_val_solution.csv), or name one with data.labels=FILE",
          role_of(stem_) == Role::kTest ? " To do without this split, give data.root the training images alone." : ""));
}

}  // namespace keel::data

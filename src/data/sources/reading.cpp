#include "data/sources/reading.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>

#include "core/encoding.h"
#include "core/text.h"
#include "data/sources/indexed_source.h"
#include "data/sources/labelling.h"
#include "data/sources/names.h"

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

}  // namespace

Split Reading::open(Index index) const {
  if (index.numbered && path_exists(class_names_file)) {
    std::vector<std::string> names = class_names.empty() ? read_class_names(class_names_file) : class_names;
    if (index.class_names.size() > names.size()) {
      throw InputError(
          fmt::format("the data has the class number {}, but {} names only {}.", index.class_names.size() - 1,
                      class_names_file.string(), count_of(std::ssize(names), "class", "classes")),
          "Name every class there, in the order of their numbers from 0.");
    }
    index.class_names = std::move(names);
    index.numbered = false;
  }
  return open_index(std::move(index), exif);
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
  for (const std::string& name : inside) {
    if (!has_image_extension(name)) near.push_back((place / name).string());
  }
  files_ = likely_label_files(near, stem);
  // Kaggle keeps them above ILSVRC/Data/CLS-LOC.
  fs::path above = place.parent_path();
  for (int level = 0; level < 3 && files_.empty(); ++level) {
    above = above.parent_path();
    const fs::path solution = above / fmt::format("LOC_{}_solution.csv", stem);
    if (path_exists(solution)) files_ = {solution.string()};
  }
}

std::string LabelSearch::file() const {
  if (files_.size() == 1) return files_.front();
  const bool is_training = role_of(stem_) == Role::kTrain;
  if (!files_.empty()) {
    throw InputError(fmt::format("{} has several label files: {}.", place_.string(), list_some(files_)),
                     is_training ? "Move all but one away." : "Choose one with data.labels=FILE.");
  }
  throw NoLabels(
      fmt::format("{} has images, but none in a class folder, and no label file.", place_.string()),
      fmt::format(
          "Put {}.txt beside it, with an image and its class on each line{}. Or give each class a folder, as "
          "in cat/1.jpg.",
          role_of(stem_) == Role::kValidation ? "val" : stem_,
          is_training ? "" : " (for ImageNet, Kaggle's LOC_val_solution.csv), or name one with data.labels=FILE"));
}

}  // namespace keel::data

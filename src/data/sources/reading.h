#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "data/source.h"
#include "data/sources/index_cache.h"
#include "data/sources/label_file.h"

namespace keel::data {

/// How to read a part of a data set.
struct Reading {
  /// Opens the index. Throws InputError, as does the next.
  [[nodiscard]] Split open(Index index) const;
  /// Classes that are numbers take their names from `class_names_file`.
  [[nodiscard]] Split with_class_names(Split split) const;

  Exif exif = Exif::kIgnore;
  IndexCache cache;
  /// Takes every image, with the label 0.
  bool ignores_labels = false;
  /// The label file that the user gave.
  std::optional<fs::path> labels;
  /// A file that need not exist, with the name of a class on each line; or where `class_names` come from.
  fs::path class_names_file;
  std::vector<std::string> class_names;
  /// Whether classes still count as numbered when they have those names.
  bool stays_numbered = false;
};

/// likely_label_files() for `files` that are on disk, in `folder`, where `keel eval` may have left its tables.
std::vector<std::string> label_files_on_disk(std::vector<std::string> files, std::string_view stem,
                                             const fs::path& folder = {});

/// The label files that may belong to the images in a folder or an archive.
class LabelSearch {
 public:
  /// `stem` stands for the name of `place`, and `inside` are the files in it.
  LabelSearch(const fs::path& place, std::string_view stem, const std::vector<std::string>& inside,
              const Reading& reading);

  /// Whether the user gave the file, or it is an archive's map. Then it wins over class folders.
  [[nodiscard]] bool is_binding() const { return is_binding_; }
  [[nodiscard]] const std::vector<std::string>& files() const { return files_; }
  /// The only one, which the survey then watches. Throws NoLabels if there is none, and InputError if there are
  /// several.
  [[nodiscard]] LabelFile file(Survey& survey) const;
  /// What an index that was made with it depends on.
  [[nodiscard]] std::vector<std::string> inputs() const;

 private:
  fs::path place_;
  std::string stem_;
  std::vector<std::string> files_;
  /// The splits beside this one, and of more weight, that take the same file unless they have labels inside.
  std::vector<std::string> rivals_;
  bool is_binding_ = false;
};

}  // namespace keel::data

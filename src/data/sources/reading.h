#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "data/source.h"
#include "data/sources/index_cache.h"

namespace keel::data {

/// How to read a part of a data set.
struct Reading {
  /// Opens the index. Classes that are numbers take their names from `class_names_file`. Throws InputError.
  [[nodiscard]] Split open(Index index) const;

  Exif exif = Exif::kIgnore;
  IndexCache cache;
  /// Takes every image, with the label 0.
  bool ignores_labels = false;
  /// The label file that the user gave.
  std::optional<fs::path> labels;
  /// A file that need not exist, with the name of a class on each line; or where `class_names` come from.
  fs::path class_names_file;
  std::vector<std::string> class_names;
};

/// The label files that may belong to the images in a folder or an archive.
class LabelSearch {
 public:
  /// `stem` stands for the name of `place`, and `inside` are the files in it.
  LabelSearch(const fs::path& place, std::string_view stem, const std::vector<std::string>& inside,
              const Reading& reading);

  /// Whether the user gave the file, or it is an archive's map. Then it wins over class folders.
  [[nodiscard]] bool is_binding() const { return is_binding_; }
  [[nodiscard]] const std::vector<std::string>& files() const { return files_; }
  /// The only one. Throws NoLabels if there is none, and InputError if there are several.
  [[nodiscard]] std::string file() const;

 private:
  fs::path place_;
  std::string stem_;
  std::vector<std::string> files_;
  bool is_binding_ = false;
};

}  // namespace keel::data

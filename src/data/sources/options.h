#pragma once

#include <string>
#include <vector>

#include "core/files.h"
#include "data/source.h"
#include "data/sources/index/index_cache.h"
#include "keel/error.h"
#include "keel/settings.h"

namespace keel::data {

/// The value of data.val_split that takes no folder, and that of data.train_split that takes all of data.root.
inline constexpr std::string_view kHoldoutSplit = "holdout";
inline constexpr std::string_view kWholeRoot = ".";

/// The images are there, but nothing says what their classes are.
class NoLabels : public InputError {
 public:
  using InputError::InputError;
};

/// Their classes can be read in several ways.
class UnclearLabels : public InputError {
 public:
  using InputError::InputError;
};

/// What Index::refusal holds for the error.
std::vector<std::string> refusal_of(const InputError& error);

/// How to read a data set.
struct LayoutOptions {
  /// `split` tells the index from others of the same place. Throws InputError, as do the next two.
  [[nodiscard]] Split open(Index index, const std::string& split) const;
  /// Classes that are numbers take their names from `class_names_file`.
  [[nodiscard]] Split with_class_names(Split split) const;
  /// Those of that file. None if there is no such file.
  [[nodiscard]] std::vector<std::string> declared_classes() const;
  /// Whether that many of the images may be left out.
  [[nodiscard]] bool may_leave_out(std::int64_t count, std::int64_t images) const;
  /// All in it that decides what an index holds.
  [[nodiscard]] std::vector<std::string> inputs() const;

  DataSettings data;
  IndexCache cache;
  /// Takes every image, with the label 0.
  bool ignores_labels = false;
  /// For weights that know their images only by name: each top folder and each label is a class, whatever it
  /// looks like, and nothing but the folders of splits divides the images.
  bool takes_every_folder = false;
  /// A file that need not exist, with the name of a class on each line; or where `class_names` come from.
  fs::path class_names_file;
  std::vector<std::string> class_names;
  /// Whether classes still count as numbered when they have those names.
  bool stays_numbered = false;
};

}  // namespace keel::data

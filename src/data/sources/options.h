// What every step of find_layout is told, and the two errors about labels that callers tell apart.
#pragma once

#include <cmath>

#include "data/sources/index/index_cache.h"
#include "data/sources/names.h"
#include "keel/settings.h"

namespace keel::data {

/// The value of data.val_split that takes no folder, and that of data.train_split that takes all of data.root.
inline constexpr std::string_view kHoldoutSplit = "holdout";
inline constexpr std::string_view kWholeRoot = ".";

/// The setting that names a split.
inline const char* key_of(Role role) { return role == Role::kTrain ? "data.train_split" : "data.val_split"; }

/// The images are there, but nothing says what their classes are.
class NoLabels : public InputError {
 public:
  using InputError::InputError;
};

/// The classes of the images can be read in several ways.
class UnclearLabels : public InputError {
 public:
  using InputError::InputError;
};

struct LayoutOptions {
  /// Whether data.max_unlabelled allows `count` of the images to be left out.
  [[nodiscard]] bool may_leave_out(std::int64_t count, std::int64_t images) const {
    const double most = std::ceil(data.max_unlabelled * static_cast<double>(images));
    return takes_every_folder || static_cast<double>(count) <= most;
  }

  DataSettings data;
  IndexCache cache;
  /// Takes every image, with the label 0.
  bool ignores_labels = false;
  /// For weights that know their images only by name: each top folder and each label is a class, whatever it
  /// looks like, and nothing but the folders of splits divides the images.
  bool takes_every_folder = false;
  /// With `ignores_labels`: no image is left out for its split, so test images and loose ones count as training images.
  bool takes_every_split = false;
  /// For a run that began before Keel read them: passes over the files of which is_later_format is true.
  bool skips_later_formats = false;

  // find_layout sets the rest.

  /// The classes.txt of the data set, which need not exist, or the manifest that `class_names` come from.
  fs::path class_names_file;
  std::vector<std::string> class_names;
  /// Whether classes still count as numbered when they have those names.
  bool stays_numbered = false;
};

}  // namespace keel::data

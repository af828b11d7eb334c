// Chooses what gives a split its classes: its samples, its folders or a label file.
#pragma once

#include <optional>
#include <vector>

#include "data/sources/class_folders.h"
#include "data/sources/index/index.h"
#include "data/sources/labels/matching.h"
#include "data/sources/options.h"

namespace keel::data {

struct SplitImages {
  Selection images;
  Role role = Role::kTrain;
  /// Whether they are all that their folder holds, so that an empty folder in it is a class.
  bool fill_folder = true;
  /// Those that may be about them.
  std::vector<const LabelFile*> files;
  OtherSplits others;
  /// The class folders of the training images, if these are not they.
  const ClassFolders* training = nullptr;
  /// A label file that the validation images have taken, which says nothing against these folders.
  const LabelFile* taken = nullptr;
  /// Whether the validation images number their classes, so that the numbers of a label file count here too.
  bool needs_numbers = false;
};

struct LabelledSplit {
  Index index;
  /// If a label file gave the classes.
  std::optional<Match> match;
};

/// Takes the one reading that accounts for the images and for the label files about them. Throws NoLabels if there is
/// none, UnclearLabels if there are several, and InputError if it has a fault.
LabelledSplit label_split(SplitImages split, const LayoutOptions& reading);

/// The images from the folder on where their names begin: in an archive, the one below any that only wrap them.
Selection as_named(const Selection& images);

}  // namespace keel::data

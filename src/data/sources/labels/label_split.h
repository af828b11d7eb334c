// Chooses what gives a split its classes: its WebDataset samples, its folders or a label file.
#pragma once

#include "data/sources/labels/class_folders.h"
#include "data/sources/labels/image_finder.h"
#include "data/sources/options.h"

namespace keel::data {

struct SplitImages {
  FileSubset images;
  Role role = Role::kTrain;
  /// Whether the images are all that their folder holds, so that an empty folder in it is a class.
  bool fills_folder = true;
  /// The label files that may be about the images.
  std::vector<const LabelFile*> files;
  OtherSplits others;
  /// The class folders of the training images, if this is another split.
  const ClassFolders* training = nullptr;
  /// A label file that the validation images have taken, which says nothing against these folders.
  const LabelFile* taken = nullptr;
  /// Whether the validation images number their classes, so that the numbers of a label file count here too.
  bool needs_numbers = false;
};

struct LabelledSplit {
  Index index;
  /// Set if a label file gave the classes.
  std::optional<Match> match;
};

/// Takes the one source of labels that accounts for the images and for the label files about them. Throws NoLabels if
/// there is none, UnclearLabels if there are several, and InputError if it has a fault.
LabelledSplit label_split(SplitImages split, const LayoutOptions& options);

}  // namespace keel::data

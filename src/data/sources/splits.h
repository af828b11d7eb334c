// Decides which of the listed images are for training and which for validation, from the folders and the label files
// that are there, and has each split labelled. What could be read in several ways is refused, never guessed.
#pragma once

#include <set>

#include "data/sources/file_list.h"
#include "data/sources/options.h"

namespace keel::data {

struct SplitFolders {
  /// Empty if the data set has no folders for splits.
  std::map<Role, FileSubset> images;
  /// The names of those folders. Empty also if the splits are inside each class, as in cat/train/.
  std::map<std::string, Role, std::less<>> roles;
};

/// Finds which folders are the splits. `listed` are the splits that have a label file.
/// Throws InputError if the folders can be read in several ways.
SplitFolders find_split_folders(const FileSubset& all, const std::set<Role>& listed, const DataSettings& data);

/// The indices of the training images and of the validation images of `root`, whose files are `list`. A data set
/// without splits is all training images. `beside` are the label files outside it. Throws InputError for what concerns
/// both splits, and stores the error of one split in its index.
std::vector<Index> index_splits(const fs::path& root, const FileList& list, const std::vector<std::string>& beside,
                                const LayoutOptions& options, Dependencies& dependencies);

/// Throws the error that is stored in the index, with its type, if there is one.
void throw_stored_error(const Index& index);

}  // namespace keel::data

// Finds which folders of a data set are its splits.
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

/// `listed` are the splits that have a label file. Throws InputError if the folders can be read in several ways.
SplitFolders find_split_folders(const FileSubset& all, const std::set<Role>& listed, const DataSettings& data);

}  // namespace keel::data

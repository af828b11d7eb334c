// Which folders of a data set are its splits.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/names.h"
#include "data/sources/options.h"
#include "data/sources/selection.h"

namespace keel::data {

/// The setting that names that split.
inline const char* key_of(Role role) { return role == Role::kTrain ? "data.train_split" : "data.val_split"; }

struct SplitFolders {
  /// Empty if the data set has no folders for splits.
  std::map<Role, Selection> images;
  /// The names of those folders.
  std::map<std::string, Role, std::less<>> roles;
};

/// `listed` are the splits that have a label file. Throws InputError if the folders can be read in several ways.
SplitFolders find_split_folders(const Selection& all, const std::set<Role>& listed, const DataSettings& data);

/// Whether the path ends in the name that a user gave, at the start of a folder's or a file's name.
bool is_named_by(std::string_view path, std::string_view given);

}  // namespace keel::data

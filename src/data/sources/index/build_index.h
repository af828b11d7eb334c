// Builds the index of a split, once it is known what gives the classes. Stored runs resume by the order of the images
// and by the fingerprint, so neither may change. All of it throws InputError.
#pragma once

#include "data/sources/index/index_cache.h"
#include "data/sources/labels/class_folders.h"
#include "data/sources/labels/image_finder.h"

namespace keel::data {

// The first three skip the `images` that they find no class for.

/// The images are in the order of a walk through the folders. The `empty` folders are classes too.
Index index_by_folders(const FileSubset& images, const ClassFolders& folders, std::vector<std::string> empty = {});
/// The classes are those of WebDataset's samples, and the images are in the order of the archives.
Index index_by_samples(const FileSubset& images);
/// The images are in the order of the rows.
Index index_by_label_file(const FileSubset& images, const Match& match);
/// All images have the label 0, and there are no classes.
Index index_without_labels(const FileSubset& images);
/// The files that a JSON list names, from its folder on. The list is streamed, and only a few files are looked for.
Index index_json_list(const std::string& list, Dependencies& dependencies);

}  // namespace keel::data

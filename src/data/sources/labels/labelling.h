// From the files of a listing to an index of labelled images. All of it throws InputError.
#pragma once

#include <string>
#include <vector>

#include "data/sources/class_folders.h"
#include "data/sources/index/index.h"
#include "data/sources/index/survey.h"
#include "data/sources/labels/matching.h"

namespace keel::data {

// The first three skip the `images` that they find no class for.

/// In the order of a walk through them. The `empty` folders are classes too.
Index label_by_folders(const Selection& images, const ClassFolders& folders,
                       const std::vector<std::string>& empty = {});
/// In the order of the archives.
Index label_by_samples(const Selection& images);
/// In the order of the rows.
Index label_by_file(const Selection& images, const Match& match);
/// All with the label 0, and without classes.
Index leave_unlabelled(const Selection& images);

/// The files that a JSON list names, from its folder on. The list is streamed, and only a few files are looked for.
Index index_listed_files(const std::string& list, Survey& survey);

}  // namespace keel::data

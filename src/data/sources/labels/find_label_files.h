// Finds and reads the files of a data set that name its images or its classes. All of it throws InputError.
#pragma once

#include "data/sources/labels/image_finder.h"
#include "data/sources/options.h"

namespace keel::data {

/// The text files outside `root` whose names say that they belong to it.
std::vector<std::string> label_files_beside(const fs::path& root);

/// Reads data.labels, and those text files `beside` the data or in it that name an image or are named like a label
/// file. One with a column of splits comes as a file for each split. `finder` is that of `all`.
std::vector<LabelFile> read_label_files(const FileSubset& all, const std::vector<std::string>& beside,
                                        const ImageFinder& finder, const LayoutOptions& options,
                                        Dependencies& dependencies);

/// The names of the manifest, or of classes.txt, one a line from class 0 on. There are none without such a file.
std::vector<std::string> declared_classes(const LayoutOptions& options);

}  // namespace keel::data

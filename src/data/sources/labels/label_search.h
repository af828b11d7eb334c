// Finds the files of a data set that name its images.
#pragma once

#include <string>
#include <vector>

#include "data/sources/labels/label_file.h"
#include "data/sources/labels/matching.h"
#include "data/sources/options.h"

namespace keel::data {

/// Those outside `root` whose names say that they belong to it.
std::vector<std::string> label_files_beside(const fs::path& root);

/// Whether most of its first rows name an image.
bool is_about_images(const LabelFile& file, const std::function<const ImageFinder&()>& finder);

/// data.labels, and of the text files `beside` the data and in it those that name an image or are named like a label
/// file. One with a column of splits comes as a file for each. `finder` is that of `all`. Throws InputError.
std::vector<LabelFile> read_label_files(const Selection& all, const std::vector<std::string>& beside,
                                        const std::function<const ImageFinder&()>& finder, const LayoutOptions& reading,
                                        Survey& survey);

}  // namespace keel::data

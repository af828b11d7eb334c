// Images that are given by their paths, and need no labels. All of it throws InputError.
#pragma once

#include <string>
#include <vector>

#include "data/source.h"

namespace keel::data {

/// Each file itself, and the images under each folder. Refuses a missing path, and a folder without images.
std::vector<std::string> find_images(const std::vector<std::string>& files_and_folders);

/// These files, all with the label 0.
std::shared_ptr<const Source> open_files(const std::vector<std::string>& files);

}  // namespace keel::data

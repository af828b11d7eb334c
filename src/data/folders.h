// Image files in folders. All of it throws InputError.
#pragma once

#include <string>
#include <vector>

#include "core/files.h"
#include "data/decode.h"
#include "data/source.h"
#include "data/sources/reading.h"

namespace keel::data {

/// The images of a folder: in a sub-folder per class, each searched at any depth, or with a label file, or in archives.
/// Class folders are numbered in the order of their names' bytes.
Split open_folder(const fs::path& folder, const Reading& reading);

/// The classes of open_folder. Class folders are not entered for that, and the result may lack images.
Split classes_in_folder(const fs::path& folder, const Reading& reading);

/// Each file itself, and the images under each folder. Refuses a missing path, and a folder without images.
std::vector<std::string> find_images(const std::vector<std::string>& files_and_folders);

/// These files, all with the label 0.
std::shared_ptr<const Source> open_files(const std::vector<std::string>& files, Exif exif);

}  // namespace keel::data

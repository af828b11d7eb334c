// Image files in folders.
#pragma once

#include <string>
#include <vector>

#include "core/files.h"
#include "data/decode.h"
#include "data/source.h"

namespace keel::data {

/// The names of the folders in `folder`, sorted, without hidden ones and archivers' leftovers.
std::vector<std::string> visible_folders(const fs::path& folder);

/// A sub-folder per class, each searched at any depth. Classes are numbered in the order of their names' bytes.
/// Throws InputError if there is no class or no image.
Split open_class_folders(const fs::path& folder, Exif exif);

/// Each file itself, and the images under each folder. Throws InputError for a missing path or a folder without images.
std::vector<std::string> find_images(const std::vector<std::string>& files_and_folders);

/// These files, all with the label 0.
std::shared_ptr<const Source> open_files(std::vector<std::string> files, Exif exif);

}  // namespace keel::data

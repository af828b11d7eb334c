// Finds the splits and the labels of the images in archives. All of it throws InputError.
#pragma once

#include <string>
#include <vector>

#include "data/sources/reading.h"

namespace keel::data {

/// Archives that hold one split between them. Messages call them `place`.
Index index_archives(const fs::path& place, const std::vector<std::string>& archives, const Reading& reading);

/// Archives that hold a whole data set: the training images, then the validation images. One of them may be empty.
std::vector<Index> index_archived_data_set(const fs::path& place, const std::vector<std::string>& archives,
                                           const Reading& reading);

}  // namespace keel::data

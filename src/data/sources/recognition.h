// Finds the splits and the classes of a folder or an archive, from the images and the label files that are there.
#pragma once

#include <vector>

#include "data/sources/options.h"

namespace keel::data {

/// The training images, then the validation images. A data set without splits is all training images. Throws InputError
/// for what concerns both; the fault of one split is in its index.
std::vector<Index> index_data_set(const fs::path& root, const LayoutOptions& reading);

}  // namespace keel::data

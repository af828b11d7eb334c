// The images that `keel predict` and `keel embed` are given, which need no labels.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "data/source.h"

namespace keel::data {

/// In the order of the paths: each image file itself, and all images of each folder, archive or other data set that
/// data.root could name, whatever their split. All have the label 0. Throws InputError for a missing path, and for one
/// without images.
std::shared_ptr<const Source> open_inputs(const std::vector<std::string>& paths, const config::Config& config);

}  // namespace keel::data

// Views of a split: some of its images, or all under other labels.
#pragma once

#include <filesystem>
#include <string_view>
#include <utility>

#include "data/source.h"

namespace keel::data {

/// The images to keep, and `share` of each class, rounded down. The choice is the same for every train.seed, so that
/// runs are compared on the same images.
std::pair<Split, Split> hold_out(const Split& split, double share);

/// The images, labelled by the place of their class in `class_names`. Throws InputError, which names the `place` of
/// the images and the `owner` of the names, if an image's class is not there.
std::shared_ptr<const Source> relabel(const Split& split, const std::vector<std::string>& class_names,
                                      const std::filesystem::path& place, std::string_view owner);

}  // namespace keel::data

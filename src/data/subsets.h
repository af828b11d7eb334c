// Some of the images of a split.
#pragma once

#include <utility>

#include "data/source.h"

namespace keel::data {

/// How many of the images each of that many classes has.
std::vector<std::int64_t> count_by_class(const Source& images, std::size_t classes);

/// The images to keep, and `share` of each class, rounded down. The choice is the same for every train.seed, so that
/// runs are compared on the same images.
std::pair<Split, Split> hold_out(const Split& split, double share);

/// At most that many of the images, evenly spaced.
std::shared_ptr<const Source> thin_out(const std::shared_ptr<const Source>& images, std::int64_t most);

}  // namespace keel::data

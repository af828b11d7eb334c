// A data set of noise, for measuring speed.
#pragma once

#include "data/source.h"

namespace keel::data {

/// Each image and its label are a pure function of the index.
std::shared_ptr<const Source> synthetic_images(std::int64_t count, ImageSize size, std::int64_t classes);

}  // namespace keel::data

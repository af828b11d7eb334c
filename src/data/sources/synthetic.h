#pragma once

#include "data/source.h"

namespace keel::data {

/// Noise with random labels, for measuring. Each image is a pure function of its index.
std::shared_ptr<const Source> synthetic_images(std::int64_t count, ImageSize size, std::int64_t classes);

}  // namespace keel::data

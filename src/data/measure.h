// What a sample of a data set's images shows about all of them.
#pragma once

#include <cstdint>
#include <optional>

#include "data/source.h"

namespace keel::data {

// Both look at the same few hundred images each time, pass over damaged ones, and use data.workers threads.

/// Whether a quarter of them or more are about twice as long as wide, or that far from the model's shape.
bool many_are_long(const Source& images, const Settings& settings);

/// The levels that suit those of more than 8 bits. Empty if there are none. Throws InputError if some hold integers and
/// some floating-point values.
std::optional<Levels> levels_of_images(const Source& images, const DataSettings& data);

}  // namespace keel::data

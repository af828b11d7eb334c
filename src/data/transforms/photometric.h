// Which operations a training image gets: RandAugment's, or else colour jitter's.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/rand_augment.h"
#include "data/transforms/operations.h"

namespace keel::data {

/// timm's argument for a magnitude on the scale of 0 to 10. `negative` picks the direction, where there are two.
double argument_at(Operation operation, double magnitude, bool increasing, bool negative);

/// Without a `filter`, each operation draws its own.
std::vector<Edit> draw_rand_augment(const config::RandAugmentPolicy& policy, std::optional<Filter> filter,
                                    std::uint64_t seed);

/// Brightness, contrast and saturation in a random order, by factors within `strength` of 1. None if that is 0.
std::vector<Edit> draw_colour_jitter(double strength, std::uint64_t seed);

}  // namespace keel::data

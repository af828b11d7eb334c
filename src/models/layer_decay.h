// Rates that fall from the head to the stem, for fine-tuning.
#pragma once

#include <cstdint>
#include <string_view>

#include "keel/settings.h"

namespace keel::models {

/// 0 for the stem and the learned tokens, l + 1 for what lies under `blocks.<l>.` or `layers.<l>.`, and depth + 1 for
/// any other name, such as those of the final norm and the head.
std::int64_t layer_of(std::string_view parameter, std::int64_t depth);

/// The parameter's share of the rate under optimizer.layer_decay.
double rate_scale_of(std::string_view parameter, const Settings& settings);

}  // namespace keel::models

// Downloads a model from the Hugging Face hub.
#pragma once

#include "hub/options.h"

namespace keel::weights {

/// The folder in the cache that has the model's weights and notes, after downloading what it lacks. If the hub fails,
/// it returns what was fetched before, with a warning. Any number of processes may call it at once. Throws InputError.
fs::path fetch_model(const hub::HubName& name, const hub::HubSettings& settings);

}  // namespace keel::weights

// Models by name, from the Hugging Face hub.
#pragma once

#include "weights/hub/environment.h"
#include "weights/hub/name.h"

namespace keel::weights {

/// The folder in the cache that has the model's weights and notes, after downloading what it lacks. If the hub fails,
/// what was fetched before stands in, with a warning. Any number of processes may call it at once. Throws InputError.
fs::path fetch_model(const HubName& name, const HubSettings& settings);

}  // namespace keel::weights

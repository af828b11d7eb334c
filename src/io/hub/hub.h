// Models by name, from the Hugging Face hub.
#pragma once

#include "io/hub/environment.h"
#include "io/hub/name.h"

namespace keel::io {

/// The folder in the cache that has the model's weights and notes, after downloading what it lacks. If the hub fails,
/// what was fetched before stands in, with a warning. Any number of processes may call it at once. Throws InputError.
fs::path fetch_model(const HubName& name, const HubSettings& settings);

}  // namespace keel::io

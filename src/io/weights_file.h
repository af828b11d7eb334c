// The weights in one file of any format, or in the shards that it lists.
#pragma once

#include "io/archive.h"
#include "keel/weights.h"

namespace keel::io {

/// Both throw InputError. `ema` asks for the moving average.
Weights read_weights_file(const fs::path& path, bool ema);
Weights weights_of(const Archive& archive, bool ema);

}  // namespace keel::io

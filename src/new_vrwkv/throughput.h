// What new-vrwkv's --throughput measures.
#pragma once

#include <cstdint>

#include "config/config.h"
#include "core/json.h"

namespace keel::new_vrwkv {

/// Forward passes over one batch of noise on one device: 30 after 50 to warm up, or fewer where they are slow. They are
/// in fp32, unless train.precision is set.
Json measure_throughput(config::Config config, std::int64_t batch);

}  // namespace keel::new_vrwkv

// Measurements of this machine. docs/performance.md has the method.
#pragma once

#include <cstdint>
#include <vector>

#include "config/config.h"
#include "core/json.h"

namespace keel::bench {

/// One thread, unless launch.threads is set.
inline constexpr std::int64_t kDefaultThreads = 1;

/// train.batch_size if a file or the command line sets it, else 8. A preset's batch is meant for many GPUs.
inline std::int64_t batch_size(const config::Config& config) {
  const config::Origin* origin = config.origin("train.batch_size");
  return origin != nullptr && origin->kind != config::Origin::Kind::kPreset ? config.settings().train.batch_size : 8;
}

/// A row for a matrix product, then one for each WKV operator at the model's number of tokens and at 16 times that.
std::vector<Json> measure_wkv(const config::Config& config, int rounds);

/// A whole update on random images: forward, backward, clipping, optimiser and EMA.
Json measure_step(config::Config config, int rounds);

}  // namespace keel::bench

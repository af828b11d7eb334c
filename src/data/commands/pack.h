// keel data pack
#pragma once

#include <cstdint>
#include <optional>

#include "config/config.h"
#include "core/files.h"
#include "data/sources/archives/manifest.h"

namespace keel::data {

struct PackOptions {
  fs::path folder;
  /// Larger images of 8 bits are shrunk to it, and become JPEGs of that quality.
  std::optional<std::int64_t> shorter_side;
  int quality = 90;
  /// A shard ends when it reaches either.
  std::int64_t shard_images = 10'000;
  std::int64_t shard_bytes = 256 << 20;
};

struct PackReport {
  Manifest manifest;
  std::int64_t damaged = 0;
  /// The signal that stopped the work, or 0. Then nothing is kept.
  int signal = 0;
};

/// Writes the data set as WebDataset shards into a folder that is new, empty, or holds an unfinished pack. Throws
/// InputError before any work, and Error after that.
PackReport pack_data(const config::Config& config, const PackOptions& options);

}  // namespace keel::data

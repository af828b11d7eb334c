// The work of `keel data check`, `keel data pack` and `keel data preview`.
#pragma once

#include "config/config.h"
#include "core/json.h"
#include "data/image.h"
#include "data/sources/archives/manifest.h"

namespace keel {
struct Weights;
}

namespace keel::data {

struct CheckReport {
  [[nodiscard]] std::string text() const;

  /// What --json prints.
  Json fields;
  /// The signal that cut the check short, or 0.
  int signal = 0;
};

/// Lists the data set afresh and decodes every image. Throws InputError if it cannot be opened.
CheckReport check_data(const config::Config& config);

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

struct Preview {
  Image image;
  /// A grid of samples has this many columns. Each tile, row by row, has a `label`, `partner` and `partner_share`.
  std::int64_t columns = 0;
  Json tiles = Json::array();
};

// `weights` are those of model.weights, which have filled in the settings, or null. Both throw InputError.

/// Draws the first two samples of each of the run's first updates, fully augmented.
Preview preview_training(config::Config config, const Weights* weights);

/// Draws the file under the evaluation transform of a run on data.root, or without that, of the settings as they are.
Preview preview_evaluation(const fs::path& file, config::Config config, const Weights* weights);

}  // namespace keel::data

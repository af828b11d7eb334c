// Images as a model will see them, for people to look at.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/image.h"

namespace keel {
struct Weights;
}

namespace keel::data {

struct Sheet {
  struct Tile {
    std::string label;
    /// Empty if the image is not mixed.
    std::string partner;
    double partner_share = 0;
  };

  Image image;
  std::int64_t columns = 0;
  /// Row by row.
  std::vector<Tile> tiles;
};

// `weights` are those of model.weights, which have filled in the settings, or null. Both throw InputError.

/// The first two samples of each of the run's first updates, fully augmented.
Sheet draw_training_samples(config::Config config, const Weights* weights);

/// The file under the evaluation transform of a run on data.root. Without that, under that of the settings as they are.
Image draw_as_evaluated(const std::filesystem::path& file, config::Config config, const Weights* weights);

}  // namespace keel::data

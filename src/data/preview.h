// Images as a model will see them, for people to look at.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/image.h"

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

/// The first two samples of each of the run's first updates, fully augmented. Throws InputError.
Sheet draw_training_samples(const config::Config& config);

/// The file under the evaluation transform. Throws InputError.
Image draw_as_evaluated(const std::filesystem::path& file, const Settings& settings);

}  // namespace keel::data

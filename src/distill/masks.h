// Which patches are masked for the student. They are a pure function of the update's seed and an image's place.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "keel/grid.h"
#include "keel/objective.h"
#include "keel/settings.h"

namespace keel::distill {

/// The masks of a micro-batch.
struct Masks {
  struct Image {
    std::int64_t row = 0;
    std::vector<std::int64_t> patches;
  };

  std::vector<Image> images;
  /// The number of masked patches in the whole update.
  std::int64_t in_update = 0;
};

/// The masked images lie evenly among the places, so that ranks and micro-batches have equal work. The range of ratios
/// is cut into a part for each, from which it draws its own.
class Masker {
 public:
  /// The masks lie on `grid`.
  Masker(const Settings& settings, Grid grid);

  /// The number of masked images in each update. It is 0 where the settings can mask no patch.
  [[nodiscard]] std::int64_t masked_images() const { return masked_; }

  /// Masks as many images, on a smaller grid.
  [[nodiscard]] Masker on(Grid grid) const {
    Masker smaller = *this;
    smaller.patches_ = grid.tokens();
    return smaller;
  }

  [[nodiscard]] Masks operator()(const Batch& batch) const;

 private:
  /// The number of masked patches in the update's masked image with that number.
  [[nodiscard]] std::int64_t patches_of(std::uint64_t update_seed, std::int64_t number) const;

  std::array<double, 2> ratio_;
  std::int64_t update_size_;
  std::int64_t patches_;
  std::int64_t masked_ = 0;
};

}  // namespace keel::distill

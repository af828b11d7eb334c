// Which images make each update, and how they are mixed. All of it is a pure function of the seed and the update's
// number.
#pragma once

#include <cstdint>
#include <vector>

#include "data/transforms/mixing.h"
#include "keel/settings.h"

namespace keel::data {

struct Sample {
  std::int64_t index = 0;
  /// The source of every random choice about this sample.
  std::uint64_t seed = 0;

  bool operator==(const Sample&) const = default;
};

/// Consecutive places, in a batch or in a source.
struct Range {
  /// One of `parts` nearly equal ones. The first is never larger than another.
  [[nodiscard]] Range part(std::int64_t index, std::int64_t parts) const {
    return {begin + (index * size() / parts), begin + ((index + 1) * size() / parts)};
  }
  [[nodiscard]] std::int64_t size() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

struct Partner {
  /// In the same hand.
  std::int64_t row = 0;
  Mix mix;
};

/// The part of a batch that is dealt to one pass.
struct Hand {
  /// Those that are trained on, then up to two that only serve as partners.
  std::vector<Sample> samples;
  /// One for each sample that is trained on; none if nothing is mixed.
  std::vector<Partner> partners;
};

/// A new permutation of the images in each epoch, whose last partial batch is dropped.
class Sampler {
 public:
  /// Requires images >= train.batch_size.
  Sampler(std::int64_t images, const Settings& settings);

  [[nodiscard]] std::int64_t updates_per_epoch() const { return images_ / batch_size_; }

  /// The sample at that place of an update's batch. `update` counts from 0 across epochs.
  [[nodiscard]] Sample sample(std::int64_t update, std::int64_t place) const;

  /// Those turns of the deal. Where samples are mixed it runs through the places 0, B-1, 1, B-2 and so on, so that a
  /// pair is split only at the ends of a hand.
  [[nodiscard]] Hand deal(std::int64_t update, Range turns) const;

 private:
  [[nodiscard]] std::int64_t place_of(std::int64_t turn) const;
  [[nodiscard]] Mix mix_of(std::int64_t update, std::int64_t turn) const;

  std::int64_t images_;
  std::int64_t batch_size_;
  std::int64_t seed_;
  ImageSize image_size_;
  AugmentSettings augment_;
};

}  // namespace keel::data

// Chooses the images of each update, and pairs them for Mixup and CutMix. All of it is a pure function of the seed and
// the update's number.
#pragma once

#include <memory>

#include "data/transforms/mixup.h"

namespace keel::data {

class ClassBalance;
class Source;

struct Sample {
  std::int64_t index = 0;
  /// The source of every random choice about this sample.
  std::uint64_t seed = 0;

  bool operator==(const Sample&) const = default;
};

/// Consecutive positions, in a batch or in a source.
struct Range {
  /// One of `parts` nearly equal ones. The first is never larger than another.
  [[nodiscard]] Range part(std::int64_t index, std::int64_t parts) const {
    return {begin + (index * size() / parts), begin + ((index + 1) * size() / parts)};
  }
  [[nodiscard]] std::int64_t size() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The samples of one micro-batch, before they are loaded.
struct SampledBatch {
  /// The samples that are trained on, then up to two that only serve as partners.
  std::vector<Sample> samples;
  /// One for each sample that is trained on; none if nothing is mixed.
  std::vector<Partner> partners;
};

/// Shuffles the images anew in each epoch, and drops its last partial batch.
class Sampler {
 public:
  /// Requires images >= train.batch_size.
  Sampler(std::int64_t images, Settings settings) : images_(images), settings_(std::move(settings)) {}

  /// Under data.balance, an epoch from now on draws the classes of these images evenly.
  void balance_classes(const Source& images);

  [[nodiscard]] std::int64_t updates_per_epoch() const { return images_ / settings_.train.batch_size; }

  /// The same samples, with CutMix's boxes drawn for images of that size.
  [[nodiscard]] Sampler at_size(ImageSize size) const {
    Sampler resized = *this;
    resized.settings_.model.image_size = size;
    return resized;
  }

  /// The sample at that place of an update's batch. `update` counts from 0 across epochs.
  [[nodiscard]] Sample sample(std::int64_t update, std::int64_t place) const;

  /// That part of an update's batch of B samples. Mixing pairs sample i with B - 1 - i, so the parts then count in the
  /// order 0, B-1, 1, B-2 and so on. A part that ends within a pair loads the partner too, so no split changes a
  /// result.
  [[nodiscard]] SampledBatch sample_batch(std::int64_t update, Range part) const;

 private:
  std::int64_t images_;
  Settings settings_;
  std::shared_ptr<const ClassBalance> balance_;
};

}  // namespace keel::data

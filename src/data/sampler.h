// Which images make each update. All of it is a pure function of the seed and the update's number.
#pragma once

#include <cstdint>
#include <vector>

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

/// A new permutation of the images in each epoch, whose last partial batch is dropped.
class Sampler {
 public:
  /// Requires images >= batch_size.
  Sampler(std::int64_t images, std::int64_t batch_size, std::int64_t seed)
      : images_(images), batch_size_(batch_size), seed_(seed) {}

  [[nodiscard]] std::int64_t updates_per_epoch() const { return images_ / batch_size_; }

  /// Those places of an update's batch. `update` counts from 0 across epochs.
  [[nodiscard]] std::vector<Sample> samples(std::int64_t update, Range places) const;
  [[nodiscard]] std::vector<Sample> samples(std::int64_t update) const { return samples(update, {0, batch_size_}); }

 private:
  std::int64_t images_;
  std::int64_t batch_size_;
  std::int64_t seed_;
};

}  // namespace keel::data

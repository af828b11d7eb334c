// A collated batch of images on the host, and the damaged images that were met on the way to it.
#pragma once

#include <set>

#include "core/log.h"
#include "data/transforms/mixup.h"
#include "data/transforms/random_erasing.h"

namespace keel::data {

struct Damage {
  std::int64_t index = 0;
  std::string cause;
};

/// Images in the order of their samples, with what DeviceTransform is still to do to them.
struct LoadedBatch {
  /// The rows that the model sees. Any after them only serve as partners.
  [[nodiscard]] std::int64_t size() const { return partners.empty() ? pixels.size(0) : std::ssize(partners); }

  /// [rows, height, width, 3] uint8.
  at::Tensor pixels;
  /// [rows] int64 each. The labels of a multi-label source are [rows, the most that a row has], padded with -1.
  at::Tensor labels, seeds;
  /// The index in the source of each row.
  std::vector<std::int64_t> indices;
  std::vector<Damage> damaged;
  /// The boxes of random erasing, for each row or for none.
  std::vector<std::vector<Erasure>> erasures;
  /// The partner in Mixup or CutMix, for each row that the model sees or for none.
  std::vector<Partner> partners;
};

/// Warns of each damaged image of one source once, and counts them.
class DamageLog {
 public:
  void note(const std::vector<Damage>& damaged) {
    for (const auto& [index, cause] : damaged) {
      if (seen_.insert(index).second) log::warn("{}", cause);
    }
  }
  [[nodiscard]] std::int64_t count() const { return std::ssize(seen_); }

 private:
  std::set<std::int64_t> seen_;
};

}  // namespace keel::data

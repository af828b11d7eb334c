#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "data/sampler.h"
#include "data/transforms/erasing.h"

namespace keel::data {

struct Damage {
  std::int64_t index = 0;
  std::string cause;
};

/// Images on the host, in the order of their samples, with what is still to be done to them on the device.
struct LoadedBatch {
  /// The rows that the model sees. Any after them only serve as partners.
  [[nodiscard]] std::int64_t size() const { return partners.empty() ? pixels.size(0) : std::ssize(partners); }

  /// [rows, height, width, 3] uint8.
  at::Tensor pixels;
  /// [rows] int64 each.
  at::Tensor labels, seeds;
  /// The index in the source of each row.
  std::vector<std::int64_t> indices;
  std::vector<Damage> damaged;
  /// For each row; or empty, if the job erases nothing.
  std::vector<std::vector<Erasure>> erasures;
  /// As in `Hand`.
  std::vector<Partner> partners;
};

}  // namespace keel::data

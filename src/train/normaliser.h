#pragma once

#include <cstdint>

#include "core/device.h"
#include "data/loader.h"
#include "keel/objective.h"
#include "keel/settings.h"

namespace keel::train {

/// Moves loaded images to the device, still in 8 bits, and normalises them there.
class Normaliser {
 public:
  Normaliser(const DataSettings& data, c10::Device device);

  Batch operator()(const data::LoadedBatch& loaded, std::int64_t update_size = 0) const;

 private:
  CopyStream copy_stream_;
  at::Tensor mean_;  // [3, 1, 1], on a scale of 0 to 255
  at::Tensor deviation_;
};

}  // namespace keel::train

#pragma once

#include <cstdint>

#include "data/transforms/device_transform.h"
#include "keel/objective.h"

namespace keel::train {

/// Turns loaded images and their labels into an objective's batch, on the device.
class Normaliser {
 public:
  Normaliser(const DataSettings& data, c10::Device device) : finish_(data, device) {}

  Batch operator()(const data::LoadedBatch& loaded, std::int64_t update_size) const;

 private:
  data::DeviceTransform finish_;
};

}  // namespace keel::train

// From a loaded batch to the model's input: normalising, then erasing, then mixing.
#pragma once

#include "core/device.h"
#include "data/batch.h"
#include "data/transforms/simd/planes.h"
#include "keel/settings.h"

namespace keel::data {

/// The pixels travel to the device in 8 bits, and all else happens there.
class DeviceTransform {
 public:
  DeviceTransform(const DataSettings& data, c10::Device device);

  [[nodiscard]] c10::Device device() const { return mean_.device(); }

  /// [batch.size(), 3, height, width] fp32 on the device. Never waits for it.
  at::Tensor operator()(const LoadedBatch& batch) const {
    return device().is_cpu() ? in_one_pass(batch) : composed(batch);
  }

  /// The same from LibTorch's operators, which is the way on a GPU.
  [[nodiscard]] at::Tensor composed(const LoadedBatch& batch) const;

  /// [..., 3, height, width], back on a scale of 0 to 255.
  [[nodiscard]] at::Tensor undo(const at::Tensor& images) const { return images.mul(deviation_).add(mean_); }

 private:
  [[nodiscard]] at::Tensor in_one_pass(const LoadedBatch& batch) const;
  void erase(const LoadedBatch& batch, const at::Tensor& images) const;
  [[nodiscard]] at::Tensor mix(const LoadedBatch& batch, const at::Tensor& images) const;

  CopyStream copy_stream_;
  Normalisation normalisation_;
  at::Tensor mean_;  // [3, 1, 1]
  at::Tensor deviation_;
};

}  // namespace keel::data

// Turns a loaded batch into the model's input: normalises it, applies random erasing, then Mixup or CutMix.
#pragma once

#include "core/device.h"
#include "data/batch.h"
#include "data/transforms/simd/pixel_loops.h"
#include "keel/settings.h"

namespace keel::data {

/// The pixels travel to the device in 8 bits, and all else happens there.
class DeviceTransform {
 public:
  DeviceTransform(const DataSettings& data, c10::Device device);

  [[nodiscard]] c10::Device device() const { return mean_.device(); }

  /// [batch.size(), 3, height, width] fp32 on the device. Never waits for it.
  at::Tensor operator()(const LoadedBatch& batch) const { return device().is_cpu() ? on_cpu(batch) : on_gpu(batch); }

  /// Composed of LibTorch's operators, so it also runs on the CPU, where the tests compare the two.
  [[nodiscard]] at::Tensor on_gpu(const LoadedBatch& batch) const;

  /// [..., 3, height, width], back on a scale of 0 to 255.
  [[nodiscard]] at::Tensor denormalise(const at::Tensor& images) const { return images.mul(deviation_).add(mean_); }

 private:
  /// Works on one line of pixels at a time, so that each value goes to memory once.
  [[nodiscard]] at::Tensor on_cpu(const LoadedBatch& batch) const;

  CopyStream copy_stream_;
  Normalisation normalisation_;
  at::Tensor mean_;  // [3, 1, 1]
  at::Tensor deviation_;
};

}  // namespace keel::data

// Dynamic loss scaling for fp16, as torch.amp.GradScaler does it.
#pragma once

#include <ATen/core/Tensor.h>

#include "keel/weights.h"

namespace keel::optim {

/// The factor on the loss that keeps fp16 gradients from vanishing. It halves at each skipped update, and doubles
/// after a long run of good ones. It lives on the device, and never waits for it.
class LossScale {
 public:
  /// Above this, a gradient that is not finite is only a sign that the scale is too large.
  static constexpr float kSmallest = 1;
  static constexpr float kFirst = 0x1p16F, kLargest = 0x1p24F;
  static constexpr float kUpdatesToDouble = 2000;

  explicit LossScale(c10::Device device);

  /// An fp32 scalar, which `update` changes in place.
  [[nodiscard]] const at::Tensor& value() const { return value_; }

  /// `skipped` is the optimiser's.
  void update(const at::Tensor& skipped);

  /// The tensors themselves: save them, or copy into them to restore.
  [[nodiscard]] NamedTensors state() const { return {{"value", value_}, {"good_updates", good_updates_}}; }

 private:
  at::Tensor value_;
  at::Tensor good_updates_;
};

}  // namespace keel::optim

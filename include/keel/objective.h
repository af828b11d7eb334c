#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace keel {

class Backbone;

/// A micro-batch: some of the images of one update.
struct Batch {
  /// [B, 3, height, width], normalised, on the device.
  at::Tensor images;
  /// [B] int64, on the device.
  at::Tensor labels;
  /// [B] int64 on the CPU: the source of each image's random choices.
  at::Tensor seeds;
  /// The number of images in the whole update.
  std::int64_t update_size = 0;
  /// Under Mixup or CutMix, [B] on the device: the label of the image that was mixed in (int64), and its share of the
  /// target (fp32). Undefined where no image of the micro-batch is mixed.
  at::Tensor partner_labels;
  at::Tensor partner_shares;
};

/// A way to train: what the one training loop minimises.
class Objective {
 public:
  virtual ~Objective() = default;

  /// This micro-batch's share of the update's loss: each term summed here, and divided by its count in the whole
  /// update. Runs under autocast, and must not wait for the device.
  virtual at::Tensor loss(Backbone& model, const Batch& batch) = 0;
};

}  // namespace keel

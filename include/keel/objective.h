// What the training loop minimises, and the micro-batch that it is given.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>

namespace keel {

class Backbone;

/// A micro-batch: some of the images of one update.
struct Batch {
  /// [B, 3, height, width], normalised, on the device.
  at::Tensor images;
  /// [B] int64, on the device. Under model.multi_label, this and `partner_labels` are [B, the most labels that an image
  /// of the micro-batch has], padded with -1.
  at::Tensor labels;
  /// [B] int64 on the CPU: the source of each image's random choices.
  at::Tensor seeds;
  /// The number of images in the whole update.
  std::int64_t update_size = 0;
  /// Under Mixup or CutMix, [B] on the device: the label of the image that was mixed in (int64), and its share of the
  /// target (fp32). Undefined where no image of the micro-batch is mixed.
  at::Tensor partner_labels;
  at::Tensor partner_shares;
  /// [B] int64 on the CPU: each image's place in the update, from 0.
  at::Tensor places;
  /// The source of the random choices that concern the whole update.
  std::uint64_t update_seed = 0;
};

/// A way to train: what the one training loop minimises.
class Objective {
 public:
  virtual ~Objective() = default;

  /// This micro-batch's share of the update's loss: each term summed here, and divided by its count in the whole
  /// update. Runs under autocast, and must not wait for the device.
  virtual at::Tensor loss(Backbone& model, const Batch& batch) = 0;

  /// The objective's own parameters, by name and on the device. They are trained and checkpointed with the model's, and
  /// each takes part in every loss.
  [[nodiscard]] virtual std::map<std::string, at::Tensor> parameters() const { return {}; }

  /// If this is false, the model's head is neither trained nor stored.
  [[nodiscard]] virtual bool uses_head() const { return true; }
};

}  // namespace keel

// A model with all that changes it: the objective, the optimiser, the moving average and fp16's loss scale.
#pragma once

#include <memory>
#include <optional>

#include "core/compute.h"
#include "dist/reducer.h"
#include "keel/backbone.h"
#include "keel/objective.h"
#include "ops/linear/weight_casts.h"
#include "optim/ema.h"
#include "optim/loss_scale.h"
#include "optim/optimizer.h"
#include "run/checkpoint.h"

namespace keel::train {

/// What an update found, as fp32 scalars on the device.
struct UpdateReport {
  /// This rank's share of the batch's loss.
  at::Tensor loss;
  optim::Update update;
  /// The scale that the update used, or 1.
  at::Tensor loss_scale;
};

class Engine {
 public:
  /// Moves the model to the device. Without a group no gradients are reduced.
  Engine(std::shared_ptr<Backbone> model, std::unique_ptr<Objective> objective, const Settings& settings,
         const Compute& compute, const dist::Group* group = nullptr);

  /// The loss of one micro-batch, scaled if need be. Like the calls below, it never waits for the device.
  at::Tensor forward(const Batch& batch);
  /// Adds to the gradients, on this rank alone.
  void backward(const at::Tensor& loss);
  void accumulate(const Batch& batch) { backward(forward(batch)); }
  /// The backward pass of an update's last micro-batch, which also all-reduces the gradients: dist/reducer.cpp sums
  /// them over the ranks, bucket by bucket. Returns when this rank had done its own work.
  DeviceTimestamp backward_and_reduce(const at::Tensor& loss);

  /// Drops what has been accumulated since the last update, so that this rank can make it again. False if that is too
  /// late, because some of it has gone to the other ranks.
  [[nodiscard]] bool discard();

  /// The optimiser's step: unscales and clips the accumulated gradients, and updates the weights and the EMA.
  UpdateReport update(double rate);

  [[nodiscard]] const Compute& compute() const { return compute_; }
  [[nodiscard]] Backbone& model() const { return *model_; }
  /// The model's parameters, without a head that the objective does not use.
  [[nodiscard]] const NamedTensors& weights() const { return weights_; }
  /// Whether the loss is scaled, which it is if gradients are computed or sent in fp16.
  [[nodiscard]] bool scales_loss() const { return loss_scale_.has_value(); }
  /// The moving average of the weights, or null without train.ema_decay.
  [[nodiscard]] optim::Ema* ema() { return ema_ ? &*ema_ : nullptr; }
  [[nodiscard]] const std::vector<optim::Parameter>& parameters() const { return optimizer_.parameters(); }

  /// The tensors of a checkpoint.
  [[nodiscard]] NamedTensors state() const;

  /// Throws InputError if the weights do not fit. An optimiser or a moving average that the checkpoint lacks starts
  /// afresh, with a warning.
  void restore(const io::KeelFile& checkpoint);
  void restore(const run::ImportedCheckpoint& imported);

 private:
  /// The parameters of the model and of the objective.
  [[nodiscard]] NamedTensors all_parameters() const;
  /// The update averages the objective's parameters too, but nothing reads those.
  [[nodiscard]] NamedTensors averaged_weights() const;
  void enter(dist::Phase phase) const;

  const dist::Group* group_;
  std::shared_ptr<Backbone> model_;
  std::unique_ptr<Objective> objective_;
  Compute compute_;
  NamedTensors weights_;
  optim::Optimizer optimizer_;
  std::optional<optim::Ema> ema_;
  std::optional<optim::LossScale> loss_scale_;
  std::unique_ptr<dist::Reducer> reducer_;
  at::Tensor loss_;
  /// The weights in the type of the products, from an update's first pass until they change.
  std::optional<ops::WeightCasts> casts_;
  /// Those of the last update, which the next will need too.
  std::vector<ops::CastRequest> expected_casts_;
};

}  // namespace keel::train

// A model with all that changes it: the objective, the optimiser, the moving average and fp16's loss scale.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/compute.h"
#include "keel/backbone.h"
#include "keel/objective.h"
#include "optim/ema.h"
#include "optim/loss_scale.h"
#include "optim/optimizer.h"

namespace keel::train {

/// What an update found, as fp32 scalars on the device.
struct UpdateReport {
  at::Tensor loss;
  optim::Update update;
  /// The one that the update used: 1 outside fp16.
  at::Tensor loss_scale;
};

class Learner {
 public:
  /// Moves the model to the device.
  Learner(std::shared_ptr<Backbone> model, std::unique_ptr<Objective> objective, const Settings& settings,
          const Compute& compute);

  /// Forward and backward for one micro-batch. Like `update`, it never waits for the device.
  void accumulate(const Batch& batch);

  /// Steps by the gradients accumulated since the last update.
  UpdateReport update(double rate);

  [[nodiscard]] const Compute& compute() const { return compute_; }
  [[nodiscard]] Backbone& model() const { return *model_; }
  /// Null if there is none.
  [[nodiscard]] optim::Ema* ema() { return ema_ ? &*ema_ : nullptr; }
  [[nodiscard]] const std::vector<optim::Parameter>& parameters() const { return optimizer_.parameters(); }

  /// The tensors of a checkpoint.
  [[nodiscard]] NamedTensors state() const;

  /// Throws InputError, which names `file`, if the weights do not fit. An optimiser or a moving average that the
  /// state lacks starts afresh, with a warning.
  void restore(const NamedTensors& state, const std::string& file);

 private:
  std::shared_ptr<Backbone> model_;
  std::unique_ptr<Objective> objective_;
  Compute compute_;
  optim::Optimizer optimizer_;
  std::optional<optim::Ema> ema_;
  std::optional<optim::LossScale> loss_scale_;
  at::Tensor loss_;
};

}  // namespace keel::train

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <string>
#include <vector>

#include "keel/settings.h"
#include "keel/weights.h"

namespace keel::optim {

struct Parameter {
  std::string name;
  at::Tensor value;
  /// Otherwise it is decayed only under optimizer.decay_embeddings, and then only if it has several dimensions.
  bool is_weight_matrix = false;
};

/// What an update found, as fp32 scalars on the device.
struct Update {
  /// Before clipping.
  at::Tensor grad_norm;
  /// 1 if the norm was not finite, so that nothing changed; else 0.
  at::Tensor skipped;
  /// The index of the parameter with the worst gradient: the first that is not finite, else the largest.
  at::Tensor worst;
};

/// AdamW or Nesterov SGD on LibTorch's fused kernels, with clipping. It never waits for the device.
class Optimizer {
 public:
  Optimizer(std::vector<Parameter> parameters, OptimizerSettings settings);

  /// Clips the gradients, steps, and clears them. They are `loss_scale` times too large, if that is defined.
  Update update(double rate, const at::Tensor& loss_scale = {});

  void clear_gradients();

  /// The tensors themselves: save them, or copy into them to restore.
  [[nodiscard]] const NamedTensors& state() const { return state_; }

  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }

 private:
  struct Group {
    double weight_decay = 0;
    std::vector<at::Tensor> values;
    /// AdamW's two moments, or SGD's momentum in the first.
    std::vector<at::Tensor> first, second;
  };

  void step(const Group& group, double rate, const std::optional<at::Tensor>& divisor, const at::Tensor& skipped) const;

  std::vector<Parameter> parameters_;
  OptimizerSettings settings_;
  std::array<Group, 2> groups_;
  at::Tensor steps_;
  NamedTensors state_;
};

}  // namespace keel::optim

// The optimiser of a run: it owns the state of each parameter, and applies the algorithm that optimizer.name names.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "keel/settings.h"
#include "keel/weights.h"
#include "optim/algorithm.h"
#include "optim/ema.h"
#include "optim/muon.h"

namespace keel::optim {

struct Parameter {
  std::string name;
  at::Tensor value;
  /// Any other parameter is decayed only under optimizer.decay_embeddings, and then only if it has several dimensions.
  bool is_weight_matrix = false;
  /// Its share of the learning rate, which weight decay follows too.
  double rate_scale = 1;
};

using Update = ops::UpdateFindings;

/// No call waits for the device.
class Optimizer {
 public:
  /// Under Muon the `ranks` share the work, so all of them must update together. Its iteration is in that type.
  Optimizer(std::vector<Parameter> parameters, const OptimizerSettings& settings, Ranks ranks = {},
            c10::ScalarType iteration = at::kBFloat16);

  /// Clips the gradients, steps, and clears them. They are `loss_scale` times too large, if that is defined.
  /// The same pass moves `ema`, if there is one, which must have these parameters' names.
  Update update(double rate, const at::Tensor& loss_scale = {}, const Ema* ema = nullptr);

  void clear_gradients();

  /// The tensors themselves: save them, or copy into them to restore.
  [[nodiscard]] const NamedTensors& state() const { return state_; }

  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }

 private:
  std::vector<Parameter> parameters_;
  ops::UpdateRule rule_;
  /// Without gradients and averages, which each update adds.
  std::vector<ops::UpdatedTensor> tensors_;
  at::Tensor steps_;
  NamedTensors state_;
};

}  // namespace keel::optim

// The update of a model's weights: unscaling, clipping, the optimiser's step and the moving average.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <functional>
#include <optional>
#include <variant>
#include <vector>

namespace keel::ops {

/// A parameter, and the tensors of its shape that go with it.
struct UpdatedTensor {
  at::Tensor value;
  at::Tensor gradient;
  /// The optimiser's state, such as AdamW's two moments. What an optimiser does not need is undefined.
  at::Tensor first, second;
  /// Undefined where there is no moving average.
  at::Tensor average;
  bool is_decayed = false;
  /// Its share of the rate.
  double rate_scale = 1;
  /// Whether Muon takes it, and keeps its momentum in `first`. It leaves the others to AdamW.
  bool is_orthogonalized = false;
};

/// Muon's factor on an orthogonal matrix, which gives its values a root mean square of 0.2, like AdamW's.
double muon_scale(const at::Tensor& matrix);

struct UpdateOperands {
  std::vector<UpdatedTensor> tensors;
  /// fp32 scalars on the device: the updates that the optimiser and, if there is one, the average have had.
  at::Tensor steps, average_steps;
  /// If it is defined, the gradients are this many times too large.
  at::Tensor loss_scale;
};

/// The optimisers that the fused kernel has.
enum class FusedOptimizer : std::uint8_t { kAdamW, kSgd, kLamb, kMuon };

/// What any other optimiser gets for one parameter. It changes `value`, `first` and `second` in place.
struct ParameterStep {
  at::Tensor value, first, second;
  /// Already unscaled and clipped.
  at::Tensor gradient;
  /// The number of this step, from 1, as a scalar on the device.
  at::Tensor step;
  /// The learning rate and the weight decay of this parameter.
  double rate = 0, weight_decay = 0;
};

struct UpdateRule {
  std::variant<FusedOptimizer, std::function<void(const ParameterStep&)>> optimizer = FusedOptimizer::kAdamW;
  double rate = 0;
  double weight_decay = 0;
  std::optional<double> clip_norm;
  std::array<double, 2> betas{};
  double eps = 0;
  double momentum = 0;
  /// After n updates the average's decay is the less of this and (1 + n) / (10 + n).
  double average_decay = 0;
  // Muon's. The function gets the directions of the tensors that it takes, in their order, and changes them in place.
  bool nesterov = false;
  std::function<void(const std::vector<at::Tensor>&)> orthogonalize;
};

/// What an update found, as fp32 scalars on the device.
struct UpdateFindings {
  /// Before clipping.
  at::Tensor grad_norm;
  /// 1 if the norm was not finite, so that nothing changed; else 0.
  at::Tensor skipped;
  /// The index of the parameter with the worst gradient: the first that is not finite, else the largest.
  at::Tensor worst;
};

/// Changes the weights, moments, averages and counts in place, and may overwrite the gradients. It never waits for the
/// device. The fused kernel takes dense fp32 tensors that are laid out as their parameters. Any other call goes to
/// `run_composed_update`.
UpdateFindings run_update(const UpdateOperands& operands, const UpdateRule& rule);

/// The reference implementation: the same update, composed of LibTorch's operators.
UpdateFindings run_composed_update(const UpdateOperands& operands, const UpdateRule& rule);

}  // namespace keel::ops

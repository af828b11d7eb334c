#include "optim/loss_scale.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros_like.h>

namespace keel::optim {

LossScale::LossScale(c10::Device device)
    : value_(at::full({}, kFirst, at::device(device).dtype(at::kFloat))), good_updates_(at::zeros_like(value_)) {}

void LossScale::update(const at::Tensor& skipped) {
  good_updates_.add_(1).mul_(1 - skipped);
  const at::Tensor doubles = good_updates_.ge(kUpdatesToDouble).to(at::kFloat);
  good_updates_.mul_(1 - doubles);
  value_.mul_(1 + doubles - (0.5 * skipped)).clamp_(kSmallest, kLargest);
}

}  // namespace keel::optim

#include "optim/loss_scale.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros_like.h>

namespace keel::optim {
namespace {

constexpr float kFirstScale = 0x1p16F;
constexpr float kLargestScale = 0x1p24F;

}  // namespace

LossScale::LossScale(c10::Device device)
    : value_(at::full({}, kFirstScale, at::device(device).dtype(at::kFloat))), good_updates_(at::zeros_like(value_)) {}

void LossScale::update(const at::Tensor& skipped) {
  good_updates_.add_(1).mul_(1 - skipped);
  const at::Tensor doubles = good_updates_.ge(kUpdatesToDouble).to(at::kFloat);
  good_updates_.mul_(1 - doubles);
  value_.mul_(1 + doubles - (0.5 * skipped)).clamp_(kSmallest, kLargestScale);
}

}  // namespace keel::optim

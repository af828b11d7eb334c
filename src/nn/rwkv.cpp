#include "nn/rwkv.h"

#include <ATen/TensorOperators.h>

#include "ops/autocast.h"
#include "ops/quad_shift.h"

namespace keel::nn {

TokenBlends::TokenBlends(const Scope& scope, std::int64_t head_size, const at::Tensor& mix_x,
                         const std::vector<Blend>& blends, const at::Tensor& w1, const at::Tensor& w2)
    : head_size_(head_size),
      mix_x_(scope, "time_maa_x", mix_x),
      w1_(scope.parameter("time_maa_w1", w1)),
      w2_(scope.parameter("time_maa_w2", w2)) {
  for (const auto& [ending, initial] : blends) mixes_.emplace_back(scope, "time_maa_" + ending, initial);
}

std::vector<at::Tensor> TokenBlends::operator()(const at::Tensor& input, Grid grid, ScanOrder order) const {
  const at::Tensor x = ops::autocast(input);
  const at::Tensor delta = ops::quad_shift(x, grid, head_size_, order) - x;
  const auto h = ops::matmul(x + (delta * mix_x_()), w1_).tanh().flatten(0, 1).chunk(std::ssize(mixes_), 1);
  const auto w2 = ops::autocast(w2_).unbind();
  std::vector<at::Tensor> blended;
  blended.reserve(mixes_.size());
  for (std::size_t i = 0; i < mixes_.size(); ++i) {
    blended.push_back(x + (delta * ops::matmul(h[i], w2[i], mixes_[i]().flatten()).view_as(x)));
  }
  return blended;
}

ChannelMix::ChannelMix(const Scope& scope, const ModelSettings& model, const init::Ramps& ramps)
    : head_size_(model.head_size),
      mix_k_(scope, "spatial_mix_k", ramps.f.pow(ramps.tau)),
      mix_r_(scope, "spatial_mix_r", ramps.f.pow(ramps.tau)),
      key_(scope / "key", init::by_fan_in({4 * model.width, model.width})),
      value_(scope / "value", init::by_fan_in({model.width, 4 * model.width})),
      receptance_(scope / "receptance", init::by_fan_in({model.width, model.width})) {
  if (model.key_norm) key_norm_.emplace(scope / "key_norm", 4 * model.width);
}

at::Tensor ChannelMix::operator()(const at::Tensor& input, Grid grid) const {
  const at::Tensor x = ops::autocast(input);
  const at::Tensor shifted = ops::quad_shift(x, grid, head_size_);
  const at::Tensor delta = x - shifted;  // here the weights are on the token itself
  const at::Tensor positive = ops::fit_for_squaring(key_(shifted + (delta * mix_k_())).relu_());
  const at::Tensor k = positive * positive;
  const at::Tensor r = receptance_(shifted + (delta * mix_r_())).sigmoid();
  return r * value_(key_norm_ ? (*key_norm_)(k) : k);
}

}  // namespace keel::nn

#include "nn/rwkv.h"

#include <ATen/ops/constant_pad_nd.h>

namespace keel::nn {
namespace {

ops::Shifted blend_with_previous(const at::Tensor& x, const at::Tensor& mix, ScanOrder order) {
  const std::int64_t step = is_reversed(order) ? -1 : 1;
  const at::Tensor delta = at::constant_pad_nd(x, {0, 0, step, -step}).sub(x);
  return {.tokens = x, .delta = delta, .blend = x.addcmul(delta, mix)};
}

}  // namespace

TokenBlends::TokenBlends(const Scope& scope, std::int64_t head_size, const at::Tensor& mix_x,
                         const std::vector<Blend>& blends, const at::Tensor& w1, const at::Tensor& w2)
    : head_size_(head_size), mix_x_(scope.parameter("time_maa_x", mix_x)), offsets_(scope, "time_maa", w1, w2) {
  for (const auto& [ending, initial] : blends) mixes_.push_back(scope.parameter("time_maa_" + ending, initial));
}

std::vector<at::Tensor> TokenBlends::operator()(const at::Tensor& x, Grid grid, ScanOrder order) const {
  const ops::Shifted shifted =
      grid == Grid() ? blend_with_previous(x, mix_x_, order) : ops::shift_blend(x, mix_x_, {grid, head_size_, order});
  const at::Tensor down = ops::linear_in_blocks(shifted.blend, offsets_.weight(), std::ssize(mixes_));
  const at::Tensor h = ops::tanh(down).unflatten(-1, {std::ssize(mixes_), -1}).movedim(2, 0);
  return ops::blends(shifted, mixes_, ops::stacked_matmul(h, {offsets_.up_matrix()}));
}

ChannelMix::ChannelMix(const Scope& scope, const ModelSettings& model, const init::Ramps& ramps)
    : head_size_(model.head_size),
      mix_k_(scope.parameter("spatial_mix_k", ramps.f.pow(ramps.tau))),
      mix_r_(scope.parameter("spatial_mix_r", ramps.f.pow(ramps.tau))),
      key_(scope / "key", init::by_fan_in({4 * model.width, model.width})),
      value_(scope / "value", init::by_fan_in({model.width, 4 * model.width})),
      receptance_(scope / "receptance", init::by_fan_in({model.width, model.width})) {
  if (model.key_norm) key_norm_ = make_norm(scope / "key_norm", 4 * model.width);
}

ops::Gated ChannelMix::operator()(const at::Tensor& x, Grid grid) const {
  const auto mixed = ops::shift_mixes(x, mix_k_, mix_r_, {grid, head_size_});
  const at::Tensor &xk = mixed[0], &xr = mixed[1];
  return {.value = value_(ops::squared_relu(key_(xk), key_norm_)), .gate = receptance_(xr)};
}

}  // namespace keel::nn

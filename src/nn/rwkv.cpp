#include "nn/rwkv.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <array>
#include <cmath>

#include "keel/wkv.h"

namespace keel::nn {
namespace {

using at::Tensor;

LowRank low_rank(const Scope& scope, const std::string& name, std::int64_t width, std::int64_t rank) {
  return {scope, name, init::constant({width, rank}, 0), init::orthogonal({rank, width})};
}

TokenBlends token_blends(const Scope& scope, const ModelSettings& model, const init::Ramps& ramps) {
  constexpr std::int64_t kRank = 28;
  const auto& [c, f, g, rho, tau] = ramps;
  return {scope,
          model.head_size,
          1 - f.pow(0.6 * std::pow(tau, 0.9)),
          {{"rg", 1 - f.pow(0.2 * tau)},
           {"wa", 1 - f.pow(0.9 * tau)},
           {"k", 1 - f.pow(0.9 * tau) - (0.4 * rho)},
           {"v", 1 - f.pow(0.4 * tau) - (0.6 * rho)}},
          init::constant({model.width, 4 * kRank}, 0),
          init::orthogonal({4, kRank, model.width})};
}

Tensor square_matrix(std::int64_t width, TimeMix7::Start start, double gain) {
  if (start == TimeMix7::Start::kAsVit) return init::normal({width, width}, init::kVitDeviation);
  return gain > 0 ? init::by_fan_in({width, width}, gain) : init::constant({width, width}, 0);
}

Tensor initial_decay(const init::Ramps& ramps) { return (5 * ramps.g.pow(0.85 + std::sqrt(ramps.rho))) - 6.5; }

}  // namespace

TokenBlends::TokenBlends(const Scope& scope, std::int64_t head_size, const Tensor& mix_x,
                         const std::vector<Blend>& blends, const Tensor& w1, const Tensor& w2)
    : head_size_(head_size), mix_x_(scope.parameter("time_maa_x", mix_x)), offsets_(scope, "time_maa", w1, w2) {
  for (const auto& [ending, initial] : blends) mixes_.push_back(scope.parameter("time_maa_" + ending, initial));
}

std::vector<Tensor> TokenBlends::operator()(const Tensor& x, Grid grid, ScanOrder order) const {
  const ops::Shifted shifted = ops::shift_blend(x, mix_x_, {grid, head_size_, order});
  const Tensor down = ops::linear_in_blocks(shifted.blend, offsets_.weight(), std::ssize(mixes_));
  const Tensor h = ops::tanh(down).unflatten(-1, {std::ssize(mixes_), -1}).movedim(2, 0);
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

ops::Gated ChannelMix::operator()(const Tensor& x, Grid grid) const {
  const auto mixed = ops::shift_mixes(x, {mix_k_, mix_r_}, {grid, head_size_});
  const Tensor &xk = mixed[0], &xr = mixed[1];
  const Tensor k = ops::linear_before_relu(xk, key_.weight());
  return {.value = key_norm_.weight.defined() ? value_(ops::squared_relu(k, key_norm_))
                                              : ops::squared_relu_linear(k, value_.weight()),
          .gate = receptance_(xr)};
}

TimeMix7::Gate::Gate(const Scope& scope, const std::string& bias_name, double initial, const std::string& name,
                     std::int64_t width)
    : bias(scope.parameter(bias_name, init::constant({1, 1, width}, initial))),
      matrices(low_rank(scope, name, width, 24)) {}

TimeMix7::TimeMix7(const Scope& scope, const ModelSettings& model, std::int64_t layer, Start start)
    : head_size_(model.head_size),
      blends_(token_blends(scope, model, {model.width, layer, model.depth})),
      receptance_(scope / "receptance", square_matrix(model.width, start, 0.5)),
      key_(scope / "key", square_matrix(model.width, start, 0.05)),
      value_(scope / "value", square_matrix(model.width, start, 0.5)),
      output_(scope / "output", square_matrix(model.width, start, 0)),
      base_decay_(scope.parameter("time_decay", initial_decay({model.width, layer, model.depth}))),
      decay_(low_rank(scope, "time_decay", model.width, 64)),
      gate_(low_rank(scope, "gate", model.width, 120)),
      removal_(low_rank(scope, "time_kkk", model.width, 24)),
      alpha_(scope, "time_aaaaa", 0, "time_aaa", model.width),
      mu_(scope, "time_misc_a", 0, "ma", model.width),
      nu_(scope, "time_misc_k", 0, "mk", model.width),
      u_(scope.parameter("time_faaaa", init::constant({1, 1, model.width / model.head_size, model.head_size}, 0))),
      head_norm_(make_norm(scope / "ln_x", model.width, 6.4e-5)) {
  if (layer > 0) pull_.emplace(scope, "time_misc_v", 1, "mv", model.width);
}

Tensor TimeMix7::operator()(const Tensor& x, Tensor& v0, Grid grid, ScanOrder order) const {
  const auto heads = [&](const Tensor& t) { return split_heads(t, head_size_); };
  const auto blended = blends_(x, grid, order);
  const Tensor &xrg = blended[0], &xwa = blended[1], &xk = blended[2], &xv = blended[3];

  const auto [r, gate] = project(xrg, receptance_, gate_);
  const auto [decay, alpha, mu] = project(xwa, decay_, alpha_.matrices, mu_.matrices);
  const auto [k, removal, nu] = project(xk, key_, removal_, nu_.matrices);
  const auto [v, pull] = pull_ ? project(xv, value_, pull_->matrices) : std::array{value_(xv), Tensor()};

  // All of rank 24, so they come up together.
  ops::Tensors narrow{alpha, mu, ops::tanh(removal), nu};
  ops::Tensors up{alpha_.matrices.up_matrix(), mu_.matrices.up_matrix(), removal_.up_matrix(),
                  nu_.matrices.up_matrix()};
  if (pull_) {
    narrow.push_back(pull);
    up.push_back(pull_->matrices.up_matrix());
  }

  const ops::Wkv7Operands in = ops::wkv7_operands(
      {r, k, v, v0, decay_.up(ops::tanh(decay)), ops::stacked_matmul(at::stack(narrow), up)},
      {base_decay_, alpha_.bias, mu_.bias, nu_.bias, pull_ ? pull_->bias : Tensor(), u_}, head_size_);
  if (!pull_) v0 = in.v;
  const Tensor y = wkv7(heads(in.r), heads(in.w), heads(in.k), heads(in.v), heads(in.a), heads(in.b), order, grid);
  return output_(ops::wkv7_output(y.flatten(2), in.bonus, gate_.up(ops::sigmoid(gate)), head_norm_, head_size_));
}

}  // namespace keel::nn

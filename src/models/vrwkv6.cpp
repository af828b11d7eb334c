// VRWKV6, of OpenGVLab's Vision-RWKV: RWKV-6 with Q-shift and a recurrence that runs both ways.
#include <memory>
#include <string>

#include "keel/wkv.h"
#include "models/footprints.h"
#include "models/registry.h"
#include "models/vrwkv.h"
#include "nn/rwkv.h"

namespace keel::models::vrwkv6 {
namespace {

namespace init = nn::init;
using at::Tensor;

constexpr double kTiny = 1e-4;

nn::TokenBlends token_blends(const nn::Scope& scope, const ModelSettings& model, const init::Ramps& ramps) {
  constexpr std::int64_t kRank = 32;
  const Tensor steep = 1 - ramps.f.pow(ramps.tau);
  const Tensor gentle = 1 - ramps.f.pow(0.5 * ramps.tau);
  return {scope,
          model.head_size,
          steep,
          {{"w", steep}, {"k", steep}, {"v", steep - (0.3 * ramps.rho)}, {"r", gentle}, {"g", gentle}},
          init::uniform({model.width, 5 * kRank}, kTiny),
          init::uniform({5, kRank, model.width}, kTiny)};
}

Tensor initial_bonus(const init::Ramps& ramps, std::int64_t head_size) {
  const Tensor zigzag = 0.1 * ((ramps.c + 1).remainder(3) - 1);
  return ((ramps.rho * (1 - ramps.g)) + zigzag).view({-1, head_size});
}

class SpatialMix {
 public:
  SpatialMix(const nn::Scope& scope, const ModelSettings& model, const init::Ramps& ramps)
      : head_size_(model.head_size),
        blends_(token_blends(scope, model, ramps)),
        receptance_(scope / "receptance", init::by_fan_in({model.width, model.width})),
        key_(scope / "key", init::by_fan_in({model.width, model.width})),
        value_(scope / "value", init::by_fan_in({model.width, model.width})),
        gate_(scope / "gate", init::by_fan_in({model.width, model.width})),
        output_(scope / "output", init::by_fan_in({model.width, model.width})),
        base_decay_(scope.parameter("time_decay", (5 * ramps.g.pow(0.7 + (1.3 * ramps.rho))) - 6)),
        decay_{scope, "time_decay", init::uniform({model.width, 64}, kTiny), init::uniform({64, model.width}, kTiny)},
        bonus_(scope.parameter("time_faaaa", initial_bonus(ramps, model.head_size))),
        head_norm_(nn::make_norm(scope / "ln_x", model.width)) {
    if (model.key_norm) key_norm_ = nn::make_norm(scope / "key_norm", model.width);
  }

  /// x: [B, T, C]
  Tensor operator()(const Tensor& x, Grid grid) const {
    const auto heads = [&](const Tensor& t) { return nn::split_heads(t, head_size_); };
    const auto blended = blends_(x, grid, ScanOrder::kRows);
    const Tensor &xw = blended[0], &xk = blended[1], &xv = blended[2], &xr = blended[3], &xg = blended[4];

    const Tensor w = decay_.up(ops::tanh(decay_.down(xw)), base_decay_.flatten());
    const Tensor y = wkv6(heads(receptance_(xr)), heads(key_(xk)), heads(value_(xv)), heads(w), bonus_).flatten(2);
    return output_(ops::wkv6_output(y, gate_(xg), key_norm_, head_norm_, head_size_));
  }

 private:
  std::int64_t head_size_;
  nn::TokenBlends blends_;
  nn::Linear receptance_, key_, value_, gate_, output_;
  Tensor base_decay_;
  nn::LowRank decay_;
  Tensor bonus_;
  ops::Norm head_norm_, key_norm_;
};

class Model final : public BidirectionalVrwkv {
 public:
  explicit Model(const ModelSettings& model) : BidirectionalVrwkv(model, make<vrwkv6::SpatialMix>) {}

  /// The bonus is a per-channel vector, though it is stored as [H, N].
  [[nodiscard]] bool is_weight_matrix(const std::string& name, const Tensor& parameter) const override {
    return !name.ends_with("time_faaaa") && Vrwkv::is_weight_matrix(name, parameter);
  }
};

const bool kRegistered = register_backbone({
    .name = "vrwkv6",
    .create = [](const ModelSettings& model) { return std::make_shared<Model>(model); },
    .check = check_built_in,
    .infer = [](NamedTensors& tensors) { return BidirectionalVrwkv::infer(tensors, "att.time_faaaa"); },
    .operators = {"wkv6"},
    .footprint = vrwkv6_footprint,
});

}  // namespace
}  // namespace keel::models::vrwkv6

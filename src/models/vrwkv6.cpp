// VRWKV6, of OpenGVLab's Vision-RWKV: RWKV-6 with Q-shift and a recurrence that runs both ways.
#include <optional>
#include <vector>

#include "keel/wkv.h"
#include "models/checks.h"
#include "models/vrwkv.h"
#include "nn/rwkv.h"

namespace keel::models::vrwkv6 {
namespace {

namespace init = nn::init;
using at::Tensor;
using Branch = nn::DropPath::Branch;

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
        base_decay_(scope, "time_decay", (5 * ramps.g.pow(0.7 + (1.3 * ramps.rho))) - 6),
        decay_{scope, "time_decay", init::uniform({model.width, 64}, kTiny), init::uniform({64, model.width}, kTiny)},
        bonus_(scope.parameter("time_faaaa", initial_bonus(ramps, model.head_size))),
        norm_(scope / "ln_x", model.width, model.head_size, 1e-5) {
    if (model.key_norm) key_norm_.emplace(scope / "key_norm", model.width);
  }

  /// x: [B, T, C]
  Tensor operator()(const Tensor& x, Grid grid) const {
    const auto heads = [&](const Tensor& t) { return nn::split_heads(t, head_size_); };
    const auto blended = blends_(x, grid, ScanOrder::kRows);
    const Tensor &xw = blended[0], &xk = blended[1], &xv = blended[2], &xr = blended[3], &xg = blended[4];

    const Tensor w = base_decay_() + decay_.up(decay_.down(xw).tanh());
    const Tensor y = wkv6(heads(receptance_(xr)), heads(key_(xk)), heads(value_(xv)), heads(w), bonus_).flatten(2);
    return output_(norm_(key_norm_ ? (*key_norm_)(y) : y) * at::silu(gate_(xg)));
  }

 private:
  std::int64_t head_size_;
  nn::TokenBlends blends_;
  nn::Linear receptance_, key_, value_, gate_, output_;
  nn::Channels base_decay_;
  nn::LowRank decay_;
  Tensor bonus_;
  std::optional<nn::LayerNorm> key_norm_;
  nn::HeadNorm norm_;
};

/// The norm and the optional scale around one residual branch.
class Wrapper {
 public:
  Wrapper(const nn::Scope& scope, const ModelSettings& model, const std::string& number)
      : post_norm_(model.post_norm), norm_(scope / ("ln" + number), model.width) {
    if (model.layer_scale) {
      gamma_ = scope.parameter("gamma" + number, init::constant({model.width}, *model.layer_scale));
    }
  }

  Tensor operator()(const auto& mix, const Tensor& x, Grid grid) const {
    const Tensor y = post_norm_ ? norm_(mix(x, grid)) : mix(norm_(x), grid);
    return gamma_.defined() ? gamma_ * y : y;
  }

 private:
  bool post_norm_;
  nn::LayerNorm norm_;
  Tensor gamma_;
};

class Layer {
 public:
  Layer(const nn::Scope& scope, const ModelSettings& model, std::int64_t index)
      : index_(index),
        first_(scope, model, "1"),
        second_(scope, model, "2"),
        spatial_mix_(scope / "att", model, {model.width, index, model.depth}),
        channel_mix_(scope / "ffn", model, {model.width, index, model.depth}) {}

  Tensor operator()(Tensor x, Grid grid, const nn::DropPath& drop) const {
    x = drop.add(x, first_(spatial_mix_, x, grid), index_, Branch::kTokenMix);
    return drop.add(x, second_(channel_mix_, x, grid), index_, Branch::kChannelMix);
  }

 private:
  std::int64_t index_;
  Wrapper first_, second_;
  SpatialMix spatial_mix_;
  nn::ChannelMix channel_mix_;
};

class Model final : public Vrwkv {
 public:
  explicit Model(const ModelSettings& model)
      : Vrwkv(model), ln0_(nn::Scope(*this) / "layers" / 0 / "ln0", model.width) {
    for (std::int64_t l = 0; l < model.depth; ++l) layers_.emplace_back(nn::Scope(*this) / "layers" / l, model, l);
  }

  /// The bonus is a per-channel vector, though it is stored as [H, N].
  [[nodiscard]] bool is_weight_matrix(const std::string& name, const Tensor& parameter) const override {
    return !name.ends_with("time_faaaa") && Vrwkv::is_weight_matrix(name, parameter);
  }

 private:
  [[nodiscard]] Tensor run_layers(const Tensor& stem, Grid grid, const nn::DropPath& drop) const override {
    Tensor x = ln0_(stem);
    for (const Layer& layer : layers_) x = layer(x, grid, drop);
    return x;
  }

  nn::LayerNorm ln0_;
  std::vector<Layer> layers_;
};

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  auto inferred = Vrwkv::infer(tensors, "att", "ffn");
  if (!inferred) return std::nullopt;
  // Post-norm leaves no trace in the keys, but every published model has it together with layer scale.
  const bool scaled = tensors.contains("layers.0.gamma1");
  if (scaled) inferred->model.layer_scale = 1;
  inferred->model.post_norm = scaled;
  inferred->assumptions.emplace_back(scaled ? "model.post_norm=true" : "model.post_norm=false");
  return inferred;
}

const bool kRegistered = register_backbone({
    .name = "vrwkv6",
    .create = [](const ModelSettings& model) { return std::make_shared<Model>(model); },
    .check = check_wkv_heads,
    .infer = infer,
    .wkv_version = 6,
});

}  // namespace
}  // namespace keel::models::vrwkv6

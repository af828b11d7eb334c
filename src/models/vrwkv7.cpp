// VRWKV7, as in new-vrwkv: an early draft of RWKV-7 that scans the image in four orders, one per layer.
#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "keel/wkv.h"
#include "models/checks.h"
#include "models/vrwkv.h"
#include "nn/rwkv.h"
#include "ops/autocast.h"

namespace keel::models::vrwkv7 {
namespace {

namespace init = nn::init;
using at::Tensor;
using Branch = nn::DropPath::Branch;

nn::LowRank low_rank(const nn::Scope& scope, const std::string& name, std::int64_t width, std::int64_t rank) {
  return {scope, name, init::constant({width, rank}, 0), init::orthogonal({rank, width})};
}

nn::TokenBlends token_blends(const nn::Scope& scope, const ModelSettings& model, const init::Ramps& ramps) {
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

/// x over its length.
Tensor unit(const Tensor& x) {
  const Tensor wide = ops::fit_for_squaring(x);
  return ops::autocast(wide * (wide * wide).sum(-1, /*keepdim=*/true).clamp_min(1e-24).rsqrt());
}

/// sigmoid(bias + x @ w1 @ w2)
class Gate {
 public:
  Gate(const nn::Scope& scope, const std::string& bias, double initial, const std::string& matrices, std::int64_t width)
      : bias_(scope, bias, init::constant({1, 1, width}, initial)), matrices_(low_rank(scope, matrices, width, 24)) {}
  Tensor operator()(const Tensor& x) const { return (bias_() + matrices_(x)).sigmoid(); }

 private:
  nn::Channels bias_;
  nn::LowRank matrices_;
};

/// Tokens never leave their row-major order: only Q-shift and WKV depend on the scan, and both take it as an argument.
class SpatialMix {
 public:
  SpatialMix(const nn::Scope& scope, const ModelSettings& model, const init::Ramps& ramps, bool first)
      : head_size_(model.head_size),
        blends_(token_blends(scope, model, ramps)),
        receptance_(scope / "receptance", init::by_fan_in({model.width, model.width}, 0.5)),
        key_(scope / "key", init::by_fan_in({model.width, model.width}, 0.05)),
        value_(scope / "value", init::by_fan_in({model.width, model.width}, 0.5)),
        output_(scope / "output", init::constant({model.width, model.width}, 0)),
        base_decay_(scope, "time_decay", (5 * ramps.g.pow(0.85 + std::sqrt(ramps.rho))) - 6.5),
        decay_(low_rank(scope, "time_decay", model.width, 64)),
        gate_(low_rank(scope, "gate", model.width, 120)),
        removal_key_(low_rank(scope, "time_kkk", model.width, 24)),
        alpha_(scope, "time_aaaaa", 0, "time_aaa", model.width),
        mu_(scope, "time_misc_a", 0, "ma", model.width),
        nu_(scope, "time_misc_k", 0, "mk", model.width),
        bonus_(scope, "time_faaaa", init::constant({1, 1, model.width / model.head_size, model.head_size}, 0)),
        norm_(scope / "ln_x", model.width, model.head_size, 6.4e-5) {
    if (!first) value_residual_.emplace(scope, "time_misc_v", 1, "mv", model.width);
  }

  /// x: [B, T, C]. The first layer sets `v0`, towards which later layers move their values.
  Tensor operator()(const Tensor& x, Tensor& v0, Grid grid, ScanOrder order) const {
    const auto heads = [&](const Tensor& t) { return nn::split_heads(t, head_size_); };
    const auto blended = blends_(x, grid, order);
    const Tensor &xrg = blended[0], &xwa = blended[1], &xk = blended[2], &xv = blended[3];

    const Tensor r = heads(receptance_(xrg));
    const Tensor gamma = gate_.up(gate_.down(xrg).sigmoid());
    const Tensor w = at::log_sigmoid(base_decay_() + decay_.up(decay_.down(xwa).tanh())) - 0.5;
    const Tensor alpha = alpha_(xwa);

    Tensor v = value_(xv);
    if (value_residual_) {
      v = v + ((v0 - v) * (*value_residual_)(xv));
    } else {
      v0 = v;
    }

    const Tensor raw_k = key_(xk);
    const Tensor kappa = unit(heads(raw_k + removal_key_.up(removal_key_.down(xk).tanh())));
    const Tensor mu = mu_(xwa);
    const Tensor k = heads(raw_k * (mu + (alpha * (1 - mu))) * ops::autocast((w * nu_(xk)).exp()));

    const Tensor y = wkv7(r, heads(w), k, heads(v), -kappa, kappa * heads(alpha), order, grid);
    const Tensor bonus = ops::autocast((r * k * bonus_()).sum(-1, /*keepdim=*/true)) * heads(v);
    return output_((norm_(y.flatten(2)) + bonus.flatten(2)) * gamma);
  }

 private:
  std::int64_t head_size_;
  nn::TokenBlends blends_;
  nn::Linear receptance_, key_, value_, output_;
  nn::Channels base_decay_;
  nn::LowRank decay_, gate_, removal_key_;
  Gate alpha_, mu_, nu_;
  std::optional<Gate> value_residual_;
  nn::Channels bonus_;
  nn::HeadNorm norm_;
};

class Layer {
 public:
  Layer(const nn::Scope& scope, const ModelSettings& model, std::int64_t index)
      : index_(index),
        lambdas_(scope.parameter("lambdas", at::tensor({1.0F, 0.0F}))),
        ln1_(scope / "ln1", model.width),
        ln2_(scope / "ln2", model.width),
        spatial_mix_(scope / "attn", model, {model.width, index, model.depth}, index == 0),
        channel_mix_(scope / "mlp", model, {model.width, index, model.depth}) {}

  Tensor operator()(Tensor x, const Tensor& stem, Tensor& v0, Grid grid, const nn::DropPath& drop) const {
    constexpr std::array kOrders{ScanOrder::kRows, ScanOrder::kRowsReversed, ScanOrder::kColumnsReversed,
                                 ScanOrder::kColumns};
    x = (lambdas_[0] * x) + (lambdas_[1] * stem);
    x = drop.add(x, spatial_mix_(ln1_(x), v0, grid, kOrders.at(index_ % 4)), index_, Branch::kTokenMix);
    return drop.add(x, channel_mix_(ln2_(x), grid), index_, Branch::kChannelMix);
  }

 private:
  std::int64_t index_;
  Tensor lambdas_;
  nn::LayerNorm ln1_, ln2_;
  SpatialMix spatial_mix_;
  nn::ChannelMix channel_mix_;
};

class Model final : public Vrwkv {
 public:
  explicit Model(const ModelSettings& model) : Vrwkv(model) {
    for (std::int64_t l = 0; l < model.depth; ++l) layers_.emplace_back(nn::Scope(*this) / "layers" / l, model, l);
  }

 private:
  [[nodiscard]] Tensor run_layers(const Tensor& stem, Grid grid, const nn::DropPath& drop) const override {
    Tensor x = stem;
    Tensor v0;
    for (const Layer& layer : layers_) x = layer(x, stem, v0, grid, drop);
    return x;
  }

  std::vector<Layer> layers_;
};

std::optional<SettingProblem> check(const ModelSettings& model) {
  const auto problem = check_wkv_heads(model);
  return problem ? problem : check_plain_residuals(model);
}

const bool kRegistered = register_backbone({
    .name = "vrwkv7",
    .create = [](const ModelSettings& model) { return std::make_shared<Model>(model); },
    .check = check,
    .infer = [](NamedTensors& tensors) { return Vrwkv::infer(tensors, "attn", "mlp"); },
    .wkv_version = 7,
});

}  // namespace
}  // namespace keel::models::vrwkv7

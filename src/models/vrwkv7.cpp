// VRWKV7, as in new-vrwkv: an early draft of RWKV-7 that scans the image in four orders, one per layer.
#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "keel/wkv.h"
#include "models/checks.h"
#include "models/footprints.h"
#include "models/vrwkv.h"
#include "nn/rwkv.h"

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

/// sigmoid(bias + x @ w1 @ w2)
struct Gate {
  Gate(const nn::Scope& scope, const std::string& bias_name, double initial, const std::string& name,
       std::int64_t width)
      : bias(scope.parameter(bias_name, init::constant({1, 1, width}, initial))),
        matrices(low_rank(scope, name, width, 24)) {}

  Tensor bias;
  nn::LowRank matrices;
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
        base_decay_(scope.parameter("time_decay", (5 * ramps.g.pow(0.85 + std::sqrt(ramps.rho))) - 6.5)),
        decay_(low_rank(scope, "time_decay", model.width, 64)),
        gate_(low_rank(scope, "gate", model.width, 120)),
        removal_(low_rank(scope, "time_kkk", model.width, 24)),
        alpha_(scope, "time_aaaaa", 0, "time_aaa", model.width),
        mu_(scope, "time_misc_a", 0, "ma", model.width),
        nu_(scope, "time_misc_k", 0, "mk", model.width),
        u_(scope.parameter("time_faaaa", init::constant({1, 1, model.width / model.head_size, model.head_size}, 0))),
        head_norm_(nn::make_norm(scope / "ln_x", model.width, 6.4e-5)) {
    if (!first) pull_.emplace(scope, "time_misc_v", 1, "mv", model.width);
  }

  /// x: [B, T, C]. The first layer sets `v0`, towards which later layers move their values.
  Tensor operator()(const Tensor& x, Tensor& v0, Grid grid, ScanOrder order) const {
    const auto heads = [&](const Tensor& t) { return nn::split_heads(t, head_size_); };
    const auto blended = blends_(x, grid, order);
    const Tensor &xrg = blended[0], &xwa = blended[1], &xk = blended[2], &xv = blended[3];

    const auto [r, gate] = nn::project(xrg, receptance_, gate_);
    const auto [decay, alpha, mu] = nn::project(xwa, decay_, alpha_.matrices, mu_.matrices);
    const auto [k, removal, nu] = nn::project(xk, key_, removal_, nu_.matrices);
    const auto [v, pull] = pull_ ? nn::project(xv, value_, pull_->matrices) : std::array{value_(xv), Tensor()};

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

 private:
  std::int64_t head_size_;
  nn::TokenBlends blends_;
  nn::Linear receptance_, key_, value_, output_;
  Tensor base_decay_;
  nn::LowRank decay_, gate_, removal_;
  Gate alpha_, mu_, nu_;
  std::optional<Gate> pull_;
  Tensor u_;
  ops::Norm head_norm_;
};

class Layer {
 public:
  Layer(const nn::Scope& scope, const ModelSettings& model, std::int64_t index)
      : index_(index),
        lambdas_(scope.parameter("lambdas", at::tensor({1.0F, 0.0F}))),
        ln1_(nn::make_norm(scope / "ln1", model.width)),
        ln2_(nn::make_norm(scope / "ln2", model.width)),
        spatial_mix_(scope / "attn", model, {model.width, index, model.depth}, index == 0),
        channel_mix_(scope / "mlp", model, {model.width, index, model.depth}) {}

  Tensor operator()(const Tensor& input, const Tensor& stem, Tensor& v0, Grid grid, const nn::DropPath& drop) const {
    constexpr std::array kOrders{ScanOrder::kRows, ScanOrder::kRowsReversed, ScanOrder::kColumnsReversed,
                                 ScanOrder::kColumns};
    const auto [x, x_normed] = ops::mix_norm(input, stem, lambdas_, ln1_);
    const Tensor mixed = spatial_mix_(x_normed, v0, grid, kOrders.at(index_ % 4));
    const auto [y, y_normed] = ops::add_norm(x, mixed, drop.scales(index_, Branch::kTokenMix), ln2_);
    return ops::residual(y, channel_mix_(y_normed, grid), drop.scales(index_, Branch::kChannelMix));
  }

 private:
  std::int64_t index_;
  Tensor lambdas_;
  ops::Norm ln1_, ln2_;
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
    ops::Tensors x_and_v0{stem, Tensor()};
    for (std::int64_t l = 0; l < std::ssize(layers_); ++l) {
      x_and_v0 = ops::run_layer(keep(l), x_and_v0, [layer = layers_[l], stem, grid, drop](const ops::Tensors& in) {
        Tensor v0 = in[1];
        const Tensor x = layer(in[0], stem, v0, grid, drop);
        return ops::Tensors{x, v0};
      });
    }
    return x_and_v0.front();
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
    .footprint = vrwkv7_footprint,
});

}  // namespace
}  // namespace keel::models::vrwkv7

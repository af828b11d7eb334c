// VRWKV7, as in new-vrwkv: an early draft of RWKV-7 that scans the image in four orders, one per layer.
#include <array>
#include <vector>

#include "models/footprints.h"
#include "models/registry.h"
#include "models/vrwkv.h"
#include "nn/rwkv.h"

namespace keel::models::vrwkv7 {
namespace {

using at::Tensor;
using Branch = nn::DropPath::Branch;

class Layer {
 public:
  Layer(const nn::Scope& scope, const ModelSettings& model, std::int64_t index)
      : index_(index),
        lambdas_(scope.parameter("lambdas", at::tensor({1.0F, 0.0F}))),
        ln1_(nn::make_norm(scope / "ln1", model.width)),
        ln2_(nn::make_norm(scope / "ln2", model.width)),
        spatial_mix_(scope / "attn", model, index, nn::TimeMix7::Start::kAsRwkv),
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
  nn::TimeMix7 spatial_mix_;
  nn::ChannelMix channel_mix_;
};

class Model final : public Vrwkv {
 public:
  explicit Model(const ModelSettings& model) : Vrwkv(model) {
    for (std::int64_t l = 0; l < model.depth; ++l) layers_.emplace_back(nn::Scope(*this) / "layers" / l, model, l);
  }

 private:
  [[nodiscard]] ops::Tensors first_inputs(const Tensor& stem) const override { return {stem, Tensor()}; }

  [[nodiscard]] ops::Layer layer(std::int64_t index, const Tensor& stem, Grid grid,
                                 const nn::DropPath& drop) const override {
    return [run = layers_[index], stem, grid, drop](const ops::Tensors& in) {
      Tensor v0 = in[1];
      const Tensor x = run(in[0], stem, v0, grid, drop);
      return ops::Tensors{x, v0};
    };
  }

  std::vector<Layer> layers_;
};

const bool kRegistered = register_backbone({
    .name = "vrwkv7",
    .create = [](const ModelSettings& model) { return std::make_shared<Model>(model); },
    .check = check_built_in,
    .infer = [](NamedTensors& tensors) { return Vrwkv::infer(tensors, "attn.time_faaaa", "mlp"); },
    .operators = {"wkv7"},
    .footprint = vrwkv7_footprint,
});

}  // namespace
}  // namespace keel::models::vrwkv7

// The stem and the head of every VRWKV, and the layers that OpenGVLab's two share.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "keel/backbone.h"
#include "nn/init.h"
#include "nn/layers.h"
#include "nn/patches.h"
#include "ops/recompute.h"

namespace keel::models {

class Vrwkv : public Backbone {
 public:
  /// With `hidden_width`, the head has a layer of that width and a tanh before its last.
  explicit Vrwkv(const ModelSettings& model, std::int64_t hidden_width = 0);

  std::vector<Tokens> tokens(const Input& input, std::int64_t layers) final;
  at::Tensor embed(const Input& input) final { return tokens(input, 1).back().summary; }
  at::Tensor classify(const at::Tensor& embedding) final;
  [[nodiscard]] std::string head_prefix() const final { return "classifier."; }
  [[nodiscard]] at::Tensor adapt(const std::string& name, const at::Tensor& stored, ImageSize trained_size) const final;

  /// Reads the sizes off bare weights. `bonus` and `channel_mix` are the names of those parts of a layer.
  static std::optional<Architecture::Inferred> infer(NamedTensors& tensors, const std::string& bonus,
                                                     const std::string& channel_mix);

 private:
  /// What the first layer reads. `stem` is [B, T, C], the patches with their positions.
  [[nodiscard]] virtual ops::Tensors first_inputs(const at::Tensor& stem) const = 0;
  /// A layer's first input and its first output are the residual stream.
  [[nodiscard]] virtual ops::Layer layer(std::int64_t index, const at::Tensor& stem, Grid grid,
                                         const nn::DropPath& drop) const = 0;

  std::int64_t depth_;
  nn::DropPath::Rate drop_path_;
  nn::PatchEmbedding patches_;
  Grid grid_;
  at::Tensor positions_;
  ops::Norm norm_;
  std::optional<nn::Linear> hidden_;
  nn::Linear classifier_;
};

/// OpenGVLab's VRWKV and VRWKV6, whose spatial mixes look both ways along the rows. They differ only in that mix.
class BidirectionalVrwkv : public Vrwkv {
 public:
  /// From [B, T, C] to the same shape.
  using SpatialMix = std::function<at::Tensor(const at::Tensor&, Grid)>;
  using MakeSpatialMix = SpatialMix (*)(const nn::Scope&, const ModelSettings&, const nn::init::Ramps&);

  BidirectionalVrwkv(const ModelSettings& model, MakeSpatialMix make_mix, std::int64_t hidden_width = 0);

  template <class Mix>
  static SpatialMix make(const nn::Scope& scope, const ModelSettings& model, const nn::init::Ramps& ramps) {
    return Mix(scope, model, ramps);
  }

  /// As Vrwkv::infer, with the layer scale and the place of the norms.
  static std::optional<Architecture::Inferred> infer(NamedTensors& tensors, const std::string& bonus);

 private:
  class Layer;

  [[nodiscard]] ops::Tensors first_inputs(const at::Tensor& stem) const final { return {nn::norm_stream(stem, ln0_)}; }
  [[nodiscard]] ops::Layer layer(std::int64_t index, const at::Tensor& stem, Grid grid,
                                 const nn::DropPath& drop) const final;

  ops::Norm ln0_;
  std::vector<std::shared_ptr<const Layer>> layers_;
};

}  // namespace keel::models

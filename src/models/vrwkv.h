// The stem and the head around the layers of every VRWKV.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "keel/backbone.h"
#include "nn/layers.h"
#include "nn/patches.h"
#include "ops/recompute.h"

namespace keel::models {

class Vrwkv : public Backbone {
 public:
  explicit Vrwkv(const ModelSettings& model);

  std::vector<Tokens> tokens(const Input& input, std::int64_t layers) final;
  at::Tensor embed(const Input& input) final { return tokens(input, 1).back().summary; }
  at::Tensor classify(const at::Tensor& embedding) final { return classifier_(embedding); }
  [[nodiscard]] std::string head_prefix() const final { return "classifier."; }
  [[nodiscard]] at::Tensor adapt(const std::string& name, const at::Tensor& stored, ImageSize trained_size) const final;

  /// Reads the sizes off bare weights. `mixer` and `channel_mix` are the names of those parts of a layer.
  static std::optional<Architecture::Inferred> infer(NamedTensors& tensors, const std::string& mixer,
                                                     const std::string& channel_mix);

 private:
  /// What the first layer reads. `stem` is [B, T, C], the patches with their positions.
  [[nodiscard]] virtual ops::Tensors first_inputs(const at::Tensor& stem) const = 0;
  /// A layer's first input and its first output are the residual stream.
  [[nodiscard]] virtual ops::Layer layer(std::int64_t index, const at::Tensor& stem, Grid grid,
                                         const nn::DropPath& drop) const = 0;

  std::int64_t depth_;
  double drop_path_;
  nn::PatchEmbedding patches_;
  Grid grid_;
  at::Tensor positions_;
  ops::Norm norm_;
  nn::Linear classifier_;
};

}  // namespace keel::models

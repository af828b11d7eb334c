// The stem and the head around the layers of every VRWKV.
#pragma once

#include <optional>
#include <string>

#include "keel/backbone.h"
#include "nn/drop_path.h"
#include "nn/layers.h"
#include "nn/patches.h"
#include "ops/recompute.h"

namespace keel::models {

class Vrwkv : public Backbone {
 public:
  explicit Vrwkv(const ModelSettings& model);

  at::Tensor embed(const Input& input) final;
  at::Tensor classify(const at::Tensor& embedding) final { return classifier_(embedding); }
  [[nodiscard]] std::string head_prefix() const final { return "classifier."; }
  [[nodiscard]] at::Tensor adapt(const std::string& name, const at::Tensor& stored, ImageSize trained_size) const final;

  /// What the VRWKVs share. `mixer` and `channel_mix` are the names of those parts of a layer.
  static std::optional<Architecture::Inferred> infer(NamedTensors& tensors, const std::string& mixer,
                                                     const std::string& channel_mix);

 protected:
  /// What that layer keeps for backward.
  [[nodiscard]] ops::Keep keep(std::int64_t layer) const {
    return layer < recomputed_layers() ? ops::Keep::kNothing : ops::Keep::kCostlyResults;
  }

 private:
  /// stem: [B, T, C], the patches with their positions.
  [[nodiscard]] virtual at::Tensor run_layers(const at::Tensor& stem, Grid grid, const nn::DropPath& drop) const = 0;

  std::int64_t depth_;
  double drop_path_;
  nn::PatchEmbedding patches_;
  Grid grid_;
  at::Tensor positions_;
  ops::Norm norm_;
  nn::Linear classifier_;
};

}  // namespace keel::models

// A Vision Transformer around any token mix, under the key names of timm and DINOv2.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "keel/backbone.h"
#include "nn/layers.h"
#include "nn/patches.h"
#include "ops/recompute.h"

namespace keel::models {

/// The number of class tokens: two in distilled DeiT, else one.
inline std::int64_t class_tokens(const ModelSettings& model) { return model.pool == "distilled" ? 2 : 1; }
inline bool pools_patches(const ModelSettings& model) { return model.pool == "mean" || model.pool == "class_mean"; }
/// SwiGLU has three matrices, so it is two thirds as wide, rounded up to a multiple of 8.
inline std::int64_t mlp_width(const ModelSettings& model) {
  return model.mlp == "swiglu" ? ((8 * model.width / 3) + 7) / 8 * 8 : 4 * model.width;
}

/// A linear layer with a bias and a ViT's initial values.
nn::Linear vit_linear(const nn::Scope& scope, std::int64_t inputs, std::int64_t outputs);

/// The first `count` of the tokens [B, T, C].
inline at::Tensor first_tokens(const at::Tensor& x, std::int64_t count) {
  return count < x.size(1) ? x.narrow(1, 0, count) : x;
}

/// The sequence is the class tokens, the registers, and the patches row by row.
class Transformer final : public Backbone {
 public:
  /// x: [B, T, C], normed. Returns the first `kept` tokens. `carried` passes from block to block, and starts undefined.
  using TokenMix = std::function<at::Tensor(const at::Tensor& x, at::Tensor& carried, std::int64_t kept)>;
  using MakeTokenMix = std::function<TokenMix(const nn::Scope& scope, std::int64_t index)>;

  /// `keep` is for the blocks that are told neither to recompute nor to keep their activations.
  Transformer(const ModelSettings& model, const MakeTokenMix& make_token_mix, ops::Keep keep);
  ~Transformer() override;

  std::vector<Tokens> tokens(const Input& input, std::int64_t layers) override;
  at::Tensor embed(const Input& input) override;
  at::Tensor classify(const at::Tensor& embedding) override;
  [[nodiscard]] std::string head_prefix() const override { return second_head_ ? "head" : "head."; }
  [[nodiscard]] at::Tensor adapt(const std::string& name, const at::Tensor& stored,
                                 ImageSize trained_size) const override;
  [[nodiscard]] bool is_weight_matrix(const std::string& name, const at::Tensor& parameter) const override {
    return name != "mask_token" && Backbone::is_weight_matrix(name, parameter);
  }

  /// Reads all that the keys and shapes of bare weights show, except for the token mix.
  static std::optional<Architecture::Inferred> infer(const NamedTensors& tensors);

 private:
  class Block;

  [[nodiscard]] at::Tensor resized_positions(const at::Tensor& table, Grid from, Grid to) const;
  [[nodiscard]] at::Tensor stem(const Input& input) const;
  /// The outputs of the last `layers` blocks. Unless `is_whole`, the very last has only the class tokens.
  [[nodiscard]] ops::Tensors run_blocks(const Input& input, std::int64_t layers, bool is_whole) const;
  [[nodiscard]] Tokens normed_tokens(const at::Tensor& x) const;

  ModelSettings model_;
  ops::Keep keep_;
  nn::PatchEmbedding patches_;
  Grid grid_;
  /// The rows of the position table that belong to no patch.
  std::int64_t class_rows_;
  at::Tensor class_token_, positions_;
  ops::Norm norm_;
  nn::Linear head_;
  std::optional<nn::Linear> second_head_;
  at::Tensor second_token_, registers_;
  std::vector<Block> blocks_;
};

}  // namespace keel::models

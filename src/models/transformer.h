// A Vision Transformer around any token mix, under the key names of timm and DINOv2.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/backbone.h"
#include "nn/layers.h"
#include "nn/patches.h"
#include "ops/recompute.h"

namespace keel::models {

/// The number of class tokens: two in distilled DeiT, none in SigLIP, else one.
inline std::int64_t class_tokens(const ModelSettings& model) {
  if (!model.class_token) return 0;
  return model.pool == "distilled" ? 2 : 1;
}
inline bool pools_patches(const ModelSettings& model) { return model.pool != "class" && model.pool != "distilled"; }
inline bool is_rotary(const ModelSettings& model) { return model.positions == "rope"; }
/// SwiGLU has three matrices, so it is two thirds as wide, rounded up to a multiple of 8.
inline std::int64_t mlp_width(const ModelSettings& model) {
  return model.mlp_width.value_or(model.mlp == "swiglu" ? ((8 * model.width / 3) + 7) / 8 * 8 : 4 * model.width);
}
/// `layer` is one of the names that model.without_bias takes.
bool has_bias(const ModelSettings& model, std::string_view layer);

/// A linear layer with a ViT's initial values.
nn::Linear vit_linear(const nn::Scope& scope, std::int64_t inputs, std::int64_t outputs, bool with_bias = true);

/// The first `count` of the tokens [B, T, C].
inline at::Tensor first_tokens(const at::Tensor& x, std::int64_t count) {
  return count < x.size(1) ? x.narrow(1, 0, count) : x;
}

/// The sequence is the class tokens, the registers, and the patches row by row.
class Transformer final : public Backbone {
 public:
  /// x: [B, T, C], normed. Returns the first `kept` tokens. `carried` passes from block to block. It starts as the
  /// nn::rotary_table under model.positions=rope, and otherwise undefined.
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
  class AttentionPool;

  [[nodiscard]] Grid grid_of(ImageSize size) const { return nn::grid_of(size, model_.patch_size, model_); }
  [[nodiscard]] at::Tensor resized_positions(const at::Tensor& table, Grid from, Grid to) const;
  [[nodiscard]] at::Tensor stem(const Input& input, Grid grid) const;
  [[nodiscard]] at::Tensor rotations(Grid grid) const;
  /// The outputs of the last `layers` blocks. Unless `is_whole`, the very last has only the class tokens.
  [[nodiscard]] ops::Tensors run_blocks(const Input& input, std::int64_t layers, bool is_whole) const;
  [[nodiscard]] Tokens normed_tokens(const at::Tensor& x) const;

  ModelSettings model_;
  ops::Keep keep_;
  nn::PatchEmbedding patches_;
  Grid grid_;
  /// The rows of the position table that belong to no patch.
  std::int64_t class_rows_;
  /// Each is undefined in a model without that part.
  at::Tensor class_token_, positions_;
  ops::Norm first_norm_, norm_;
  nn::Linear head_;
  std::optional<nn::Linear> second_head_;
  at::Tensor second_token_, registers_;
  std::vector<Block> blocks_;
  std::unique_ptr<AttentionPool> attention_pool_;
};

}  // namespace keel::models

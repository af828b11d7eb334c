#include "models/transformer.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/device.h"
#include "core/text.h"
#include "models/inference.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/init.h"
#include "nn/rotary.h"

namespace keel::models {
namespace {

constexpr double kTokenDeviation = 1e-6;

nn::Resize resize_named(const std::string& name) {
  if (name == "antialias") return nn::Resize::kAntialias;
  return name == "offset" ? nn::Resize::kOffset : nn::Resize::kPlain;
}

at::Tensor learned_tokens(const nn::Scope& scope, const std::string& name, std::int64_t count, std::int64_t width) {
  return scope.parameter(name, nn::init::normal({1, count, width}, kTokenDeviation));
}

at::Tensor position_table(const nn::Scope& scope, const ModelSettings& model, std::int64_t rows) {
  if (is_rotary(model)) return {};
  return scope.parameter("pos_embed", nn::init::normal({1, rows, model.width}, nn::init::kVitDeviation));
}

ops::Norm final_norm(const nn::Scope& scope, const ModelSettings& model) {
  if (model.pool == "raw_mean") return {};
  return nn::make_norm(scope / (model.pool == "mean" ? "fc_norm" : "norm"), model.width, model.norm_eps);
}

at::Tensor norm_if_any(const at::Tensor& x, const ops::Norm& norm) {
  return norm.weight.defined() ? nn::norm_stream(x, norm) : x;
}

}  // namespace

bool has_bias(const ModelSettings& model, std::string_view layer) {
  return std::ranges::count(split(model.without_bias.value_or(""), ','), layer) == 0;
}

nn::Linear vit_linear(const nn::Scope& scope, std::int64_t inputs, std::int64_t outputs, bool with_bias) {
  return {scope, nn::init::normal({outputs, inputs}, nn::init::kVitDeviation),
          with_bias ? nn::init::constant({outputs}, 0) : at::Tensor()};
}

class VitMlp {
 public:
  VitMlp(const nn::Scope& scope, const ModelSettings& model)
      : kind_(model.mlp),
        up_(vit_linear(scope / (is_gated() ? "w12" : "fc1"), model.width, (is_gated() ? 2 : 1) * mlp_width(model),
                       has_bias(model, "mlp"))),
        down_(vit_linear(scope / (is_gated() ? "w3" : "fc2"), mlp_width(model), model.width, has_bias(model, "mlp"))) {}

  at::Tensor operator()(const at::Tensor& x) const { return down_(activate(up_(x))); }

 private:
  [[nodiscard]] bool is_gated() const { return kind_ == "swiglu"; }

  [[nodiscard]] at::Tensor activate(const at::Tensor& h) const {
    constexpr double kQuickSlope = 1.702;
    if (kind_ == "gelu") return ops::gelu(h);
    if (kind_ == "gelu_tanh") return at::gelu(h, "tanh");
    // This is h sigmoid(1.702 h), in a form that keeps one tensor for backward instead of two.
    if (kind_ == "quick_gelu") return at::silu(h * kQuickSlope) / kQuickSlope;
    const auto halves = h.chunk(2, -1);
    return ops::swiglu(halves[0], halves[1]);
  }

  std::string kind_;
  nn::Linear up_, down_;
};

class Transformer::Block {
 public:
  Block(const nn::Scope& scope, const ModelSettings& model, std::int64_t index, const MakeTokenMix& make_token_mix)
      : index_(index),
        norm1_(nn::make_norm(scope / "norm1", model.width, model.norm_eps)),
        norm2_(nn::make_norm(scope / "norm2", model.width, model.norm_eps)),
        token_mix_(make_token_mix(scope / "attn", index)),
        mlp_(scope / "mlp", model) {
    if (!model.layer_scale) return;
    const at::Tensor initial = nn::init::constant({model.width}, *model.layer_scale);
    gamma1_ = (scope / "ls1").parameter("gamma", initial);
    gamma2_ = (scope / "ls2").parameter("gamma", initial);
  }

  /// Returns the first `kept` tokens, and spends nothing on the outputs of the others.
  at::Tensor operator()(const at::Tensor& input, at::Tensor& carried, std::int64_t kept,
                        const nn::DropPath& drop) const {
    using Branch = nn::DropPath::Branch;
    const at::Tensor drop1 = drop.scales(index_, Branch::kTokenMix), drop2 = drop.scales(index_, Branch::kChannelMix);
    const auto [all, normed] = ops::norm(input, norm1_);
    const at::Tensor mixed = token_mix_(normed, carried, kept), x = first_tokens(all, kept);
    const auto [y, y_normed] = gamma1_.defined() ? ops::norm(ops::residual(x, {mixed}, drop1, {}, gamma1_), norm2_)
                                                 : ops::add_norm(x, mixed, drop1, norm2_);
    return ops::residual(y, {mlp_(y_normed)}, drop2, {}, gamma2_);
  }

 private:
  std::int64_t index_;
  ops::Norm norm1_, norm2_;
  TokenMix token_mix_;
  VitMlp mlp_;
  at::Tensor gamma1_, gamma2_;
};

/// SigLIP's pooling: one learned query attends to all tokens, and an MLP follows. The query is not added back.
class Transformer::AttentionPool {
 public:
  AttentionPool(const nn::Scope& scope, const ModelSettings& model)
      : head_size_(model.head_size),
        latent_(scope.parameter("latent", nn::init::normal({1, 1, model.width}, nn::init::kVitDeviation))),
        q_(vit_linear(scope / "q", model.width, model.width)),
        kv_(vit_linear(scope / "kv", model.width, 2 * model.width)),
        proj_(vit_linear(scope / "proj", model.width, model.width)),
        norm_(nn::make_norm(scope / "norm", model.width, model.norm_eps)),
        mlp_(scope / "mlp", model) {}

  /// [B, T, C] to [B, C].
  at::Tensor operator()(const at::Tensor& x) const {
    const at::Tensor q = nn::split_heads(q_(latent_), head_size_).transpose(1, 2).repeat({x.size(0), 1, 1, 1});
    const auto kv = kv_(x).unflatten(-1, {2, -1, head_size_}).transpose(1, 3).unbind(2);  // each [B, H, T, N]
    const at::Tensor a = proj_(ops::attention(q, kv[0], kv[1]).transpose(1, 2).flatten(2)).type_as(x);
    return (a + mlp_(nn::norm_stream(a, norm_))).squeeze(1);
  }

 private:
  std::int64_t head_size_;
  at::Tensor latent_;
  nn::Linear q_, kv_, proj_;
  ops::Norm norm_;
  VitMlp mlp_;
};

Transformer::~Transformer() = default;

Transformer::Transformer(const ModelSettings& model, const MakeTokenMix& make_token_mix, ops::Keep keep)
    : model_(model),
      keep_(keep),
      patches_(nn::Scope(*this) / "patch_embed" / "proj", model.patch_size, model.width, has_bias(model, "patch")),
      grid_(grid_of(model.image_size)),
      class_rows_(model.class_position ? class_tokens(model) : 0),
      class_token_(model.class_token ? learned_tokens(nn::Scope(*this), "cls_token", 1, model.width) : at::Tensor()),
      positions_(position_table(nn::Scope(*this), model, class_rows_ + grid_.tokens())),
      first_norm_(model.pre_norm ? nn::make_norm(nn::Scope(*this) / "norm_pre", model.width, model.norm_eps)
                                 : ops::Norm()),
      norm_(final_norm(nn::Scope(*this), model)),
      head_(vit_linear(nn::Scope(*this) / "head", (model.pool == "class_mean" ? 2 : 1) * model.width,
                       model.classes.value_or(kDefaultClasses))) {
  const nn::Scope scope(*this);
  if (model.pool == "distilled") {
    second_token_ = scope.parameter("dist_token", nn::init::normal({1, 1, model.width}, nn::init::kVitDeviation));
    second_head_ = vit_linear(scope / "head_dist", model.width, model.classes.value_or(kDefaultClasses));
  }
  if (model.registers > 0) registers_ = learned_tokens(scope, "register_tokens", model.registers, model.width);
  // No pass reads it unless it comes as Input::mask_token, so whoever masks patches turns its gradient on.
  if (model.mask_token) {
    register_parameter("mask_token", nn::init::constant({1, model.width}, 0), /*requires_grad=*/false);
  }
  blocks_.reserve(model.depth);
  for (std::int64_t l = 0; l < model.depth; ++l) blocks_.emplace_back(scope / "blocks" / l, model, l, make_token_mix);
  if (model.pool == "attention") attention_pool_ = std::make_unique<AttentionPool>(scope / "attn_pool", model);
}

at::Tensor Transformer::resized_positions(const at::Tensor& table, Grid from, Grid to) const {
  if (from == to) return table;
  const at::Tensor patches =
      nn::resize_positions(table.slice(1, class_rows_), from, to, resize_named(model_.position_resize));
  return at::cat({table.slice(1, 0, class_rows_), patches}, 1);
}

at::Tensor Transformer::stem(const Input& input, Grid grid) const {
  const auto for_each_image = [&](const at::Tensor& tokens) { return tokens.expand({input.images.size(0), -1, -1}); };
  const at::Tensor images =
      input.images.slice(2, 0, grid.rows * model_.patch_size).slice(3, 0, grid.columns * model_.patch_size);
  const at::Tensor positions = positions_.defined() ? resized_positions(positions_, grid_, grid) : positions_;
  at::Tensor x = nn::mask_patches(patches_(images), input.masks, input.mask_token);
  if (positions.defined() && class_rows_ == 0) x = x + positions;
  if (class_token_.defined()) {
    const at::Tensor leading = second_token_.defined() ? at::cat({class_token_, second_token_}, 1) : class_token_;
    x = at::cat({for_each_image(leading), x}, 1);
  }
  if (positions.defined() && class_rows_ > 0) x = x + positions;
  if (registers_.defined()) {
    x = at::cat({x.slice(1, 0, class_tokens(model_)), for_each_image(registers_), x.slice(1, class_tokens(model_))}, 1);
  }
  return norm_if_any(x.type_as(head_.weight()), first_norm_);
}

at::Tensor Transformer::rotations(Grid grid) const {
  if (!is_rotary(model_)) return {};
  const at::Tensor table =
      nn::rotary_table(grid, class_tokens(model_) + model_.registers,
                       model_.rope_periods.empty() ? nn::rotary_periods(model_.head_size) : model_.rope_periods);
  return send(table.to(at::promote_types(head_.weight().scalar_type(), at::kFloat)), head_.weight().device());
}

ops::Tensors Transformer::run_blocks(const Input& input, std::int64_t layers, bool is_whole) const {
  const nn::DropPath drop(input.seeds, {model_.drop_path, model_.even_drop_path}, model_.depth, input.images.device());
  const Grid grid = grid_of({.height = input.images.size(2), .width = input.images.size(3)});
  ops::Tensors outputs, state{stem(input, grid), rotations(grid)};
  for (std::int64_t l = 0; l < model_.depth; ++l) {
    const std::int64_t kept = is_whole || l + 1 < model_.depth ? state.front().size(1) : class_tokens(model_);
    const auto run = [block = blocks_[l], kept, drop](const ops::Tensors& in) {
      at::Tensor carried = in[1];
      const at::Tensor x = block(in[0], carried, kept, drop);
      return ops::Tensors{x, carried};
    };
    state = ops::run_layer(kept_by(*this, l, model_.depth, keep_), state, run);
    if (model_.depth - l <= layers) outputs.push_back(state.front());
  }
  return outputs;
}

Backbone::Tokens Transformer::normed_tokens(const at::Tensor& x) const {
  const std::int64_t first_patch = class_tokens(model_) + model_.registers;
  const at::Tensor normed = norm_if_any(x, norm_), patches = normed.slice(1, first_patch);
  // No loss has reached the last class token of a model that pools its patches alone.
  if (model_.pool == "mean") return {nn::norm_stream(x.slice(1, first_patch).mean(1), norm_), patches};
  if (model_.pool == "normed_mean" || model_.pool == "raw_mean") return {patches.mean(1), patches};
  return {attention_pool_ ? (*attention_pool_)(normed) : normed.select(1, 0), patches};
}

std::vector<Backbone::Tokens> Transformer::tokens(const Input& input, std::int64_t layers) {
  const ops::Tensors outputs = run_blocks(input, layers, /*is_whole=*/true);
  std::vector<Tokens> normed;
  normed.reserve(outputs.size());
  for (const at::Tensor& x : outputs) normed.push_back(normed_tokens(x));
  return normed;
}

at::Tensor Transformer::embed(const Input& input) {
  const at::Tensor x = run_blocks(input, 1, pools_patches(model_)).back();
  if (!pools_patches(model_)) return nn::norm_stream(x, norm_).flatten(1);
  const auto [summary, patches] = normed_tokens(x);
  return model_.pool == "class_mean" ? at::cat({summary, patches.mean(1)}, 1) : summary;
}

at::Tensor Transformer::classify(const at::Tensor& embedding) {
  if (!second_head_) return head_(embedding);
  const auto halves = embedding.chunk(2, -1);
  return (head_(halves[0].contiguous()) + (*second_head_)(halves[1].contiguous())) / 2;
}

at::Tensor Transformer::adapt(const std::string& name, const at::Tensor& stored, ImageSize trained_size) const {
  const Grid trained = grid_of(trained_size);
  if (name != "pos_embed" || stored.dim() != 3 || stored.size(1) != class_rows_ + trained.tokens()) return stored;
  return resized_positions(stored, trained, grid_);
}

std::optional<Architecture::Inferred> Transformer::infer(const NamedTensors& tensors) {
  const bool has_class_token = tensors.contains("cls_token"), has_table = tensors.contains("pos_embed");
  const std::int64_t leading = (has_class_token ? 1 : 0) + (tensors.contains("dist_token") ? 1 : 0);
  const std::int64_t rows = size_of(tensors, "pos_embed", 1);
  // A square number of rows is also that of a class token and a grid such as 14 x 16. Few plain ViTs lack that row.
  const bool is_in_doubt = is_square(rows) && !is_square(rows - leading);
  const bool class_position =
      !is_in_doubt || !(tensors.contains("blocks.0.ls1.gamma") || tensors.contains("register_tokens"));
  auto inferred = has_table ? infer_sizes(tensors, "patch_embed.proj.weight", "blocks.", "head.weight",
                                          class_position ? leading : 0)
                            : infer_layers(tensors, "patch_embed.proj.weight", "blocks.", "head.weight");
  if (!inferred) return std::nullopt;
  ModelSettings& model = inferred->model;
  model.class_token = has_class_token;
  if (!has_table) model.positions = "rope";
  if (!has_class_token) model.pool = "normed_mean";
  model.class_position = class_position;
  if (is_in_doubt) inferred->assumptions.push_back(fmt::format("model.class_position={}", class_position));
  model.registers = size_of(tensors, "register_tokens", 1);
  model.mask_token = tensors.contains("mask_token");
  if (tensors.contains("blocks.0.ls1.gamma")) model.layer_scale = 1;
  if (tensors.contains("blocks.0.mlp.w12.weight")) model.mlp = "swiglu";
  if (tensors.contains("fc_norm.weight")) model.pool = "mean";
  if (size_of(tensors, "head.weight", 1) == 2 * model.width) model.pool = "class_mean";
  if (leading == 2) model.pool = "distilled";
  return inferred;
}

}  // namespace keel::models

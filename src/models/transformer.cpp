#include "models/transformer.h"

#include <spdlog/fmt/fmt.h>

#include "models/inference.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/init.h"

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

}  // namespace

nn::Linear vit_linear(const nn::Scope& scope, std::int64_t inputs, std::int64_t outputs) {
  return {scope, nn::init::normal({outputs, inputs}, nn::init::kVitDeviation), nn::init::constant({outputs}, 0)};
}

class Transformer::Block {
 public:
  Block(const nn::Scope& scope, const ModelSettings& model, std::int64_t index, const MakeTokenMix& make_token_mix)
      : index_(index),
        is_gated_(model.mlp == "swiglu"),
        norm1_(nn::make_norm(scope / "norm1", model.width, model.norm_eps)),
        norm2_(nn::make_norm(scope / "norm2", model.width, model.norm_eps)),
        token_mix_(make_token_mix(scope / "attn", index)),
        up_(vit_linear(scope / "mlp" / (is_gated_ ? "w12" : "fc1"), model.width,
                       (is_gated_ ? 2 : 1) * mlp_width(model))),
        down_(vit_linear(scope / "mlp" / (is_gated_ ? "w3" : "fc2"), mlp_width(model), model.width)) {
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
    return ops::residual(y, {mlp(y_normed)}, drop2, {}, gamma2_);
  }

 private:
  [[nodiscard]] at::Tensor mlp(const at::Tensor& x) const {
    if (!is_gated_) return down_(ops::gelu(up_(x)));
    const auto halves = up_(x).chunk(2, -1);
    return down_(at::silu(halves[0]) * halves[1]);
  }

  std::int64_t index_;
  bool is_gated_;
  ops::Norm norm1_, norm2_;
  TokenMix token_mix_;
  nn::Linear up_, down_;
  at::Tensor gamma1_, gamma2_;
};

Transformer::~Transformer() = default;

Transformer::Transformer(const ModelSettings& model, const MakeTokenMix& make_token_mix, ops::Keep keep)
    : model_(model),
      keep_(keep),
      patches_(nn::Scope(*this) / "patch_embed" / "proj", model.patch_size, model.width),
      grid_(patches_.grid(model.image_size)),
      class_rows_(model.class_position ? class_tokens(model) : 0),
      class_token_(learned_tokens(nn::Scope(*this), "cls_token", 1, model.width)),
      positions_(nn::Scope(*this).parameter(
          "pos_embed", nn::init::normal({1, class_rows_ + grid_.tokens(), model.width}, nn::init::kVitDeviation))),
      norm_(nn::make_norm(nn::Scope(*this) / (model.pool == "mean" ? "fc_norm" : "norm"), model.width, model.norm_eps)),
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
}

at::Tensor Transformer::resized_positions(const at::Tensor& table, Grid from, Grid to) const {
  if (from == to) return table;
  const at::Tensor patches =
      nn::resize_positions(table.slice(1, class_rows_), from, to, resize_named(model_.position_resize));
  return at::cat({table.slice(1, 0, class_rows_), patches}, 1);
}

at::Tensor Transformer::stem(const Input& input) const {
  const auto for_each_image = [&](const at::Tensor& tokens) { return tokens.expand({input.images.size(0), -1, -1}); };
  const at::Tensor positions = resized_positions(positions_, grid_, patches_.grid(input.images));
  const at::Tensor patches = nn::mask_patches(patches_(input.images), input.masks, input.mask_token);
  const at::Tensor leading =
      for_each_image(second_token_.defined() ? at::cat({class_token_, second_token_}, 1) : class_token_);
  at::Tensor x =
      model_.class_position ? at::cat({leading, patches}, 1) + positions : at::cat({leading, patches + positions}, 1);
  if (!registers_.defined()) return x;
  return at::cat({x.slice(1, 0, leading.size(1)), for_each_image(registers_), x.slice(1, leading.size(1))}, 1);
}

ops::Tensors Transformer::run_blocks(const Input& input, std::int64_t layers, bool is_whole) const {
  const nn::DropPath drop(input.seeds, model_.drop_path, model_.depth, input.images.device());
  ops::Tensors outputs, state{stem(input), at::Tensor()};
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
  const at::Tensor normed = nn::norm_stream(x, norm_);
  // No loss has reached the last class token of a model that pools its patches alone.
  return {
      .summary = model_.pool == "mean" ? nn::norm_stream(x.slice(1, first_patch).mean(1), norm_) : normed.select(1, 0),
      .patches = normed.slice(1, first_patch)};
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
  return model_.pool == "mean" ? summary : at::cat({summary, patches.mean(1)}, 1);
}

at::Tensor Transformer::classify(const at::Tensor& embedding) {
  if (!second_head_) return head_(embedding);
  const auto halves = embedding.chunk(2, -1);
  return (head_(halves[0].contiguous()) + (*second_head_)(halves[1].contiguous())) / 2;
}

at::Tensor Transformer::adapt(const std::string& name, const at::Tensor& stored, ImageSize trained_size) const {
  const Grid trained = patches_.grid(trained_size);
  if (name != "pos_embed" || stored.dim() != 3 || stored.size(1) != class_rows_ + trained.tokens()) return stored;
  return resized_positions(stored, trained, grid_);
}

std::optional<Architecture::Inferred> Transformer::infer(const NamedTensors& tensors) {
  const std::int64_t leading = tensors.contains("dist_token") ? 2 : 1, rows = size_of(tensors, "pos_embed", 1);
  // A square number of rows is also that of a class token and a grid such as 14 x 16. Few plain ViTs lack that row.
  const bool is_in_doubt = is_square(rows) && !is_square(rows - leading);
  const bool class_position =
      !is_in_doubt || !(tensors.contains("blocks.0.ls1.gamma") || tensors.contains("register_tokens"));
  auto inferred =
      infer_sizes(tensors, "patch_embed.proj.weight", "blocks.", "head.weight", class_position ? leading : 0);
  if (!inferred) return std::nullopt;
  ModelSettings& model = inferred->model;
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

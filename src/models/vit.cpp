// The Vision Transformer, under timm's key names.
#include <optional>
#include <vector>

#include "keel/backbone.h"
#include "models/checks.h"
#include "models/footprints.h"
#include "models/inference.h"
#include "models/registry.h"
#include "nn/drop_path.h"
#include "nn/init.h"
#include "nn/layers.h"
#include "nn/patches.h"
#include "ops/recompute.h"

namespace keel::models::vit {
namespace {

namespace init = nn::init;
using at::Tensor;
using Branch = nn::DropPath::Branch;

constexpr double kEps = 1e-6;
constexpr double kDeviation = 0.02;

nn::Linear linear(const nn::Scope& scope, std::int64_t inputs, std::int64_t outputs) {
  return {scope, init::normal({outputs, inputs}, kDeviation), init::constant({outputs}, 0)};
}

class Block {
 public:
  Block(const nn::Scope& scope, const ModelSettings& model, std::int64_t index)
      : index_(index),
        head_size_(model.head_size),
        norm1_(nn::make_norm(scope / "norm1", model.width, kEps)),
        norm2_(nn::make_norm(scope / "norm2", model.width, kEps)),
        qkv_(linear(scope / "attn" / "qkv", model.width, 3 * model.width)),
        proj_(linear(scope / "attn" / "proj", model.width, model.width)),
        fc1_(linear(scope / "mlp" / "fc1", model.width, 4 * model.width)),
        fc2_(linear(scope / "mlp" / "fc2", 4 * model.width, model.width)) {}

  /// x: [B, T, C]. Returns the first `kept` tokens, and spends nothing on the outputs of the others.
  Tensor operator()(const Tensor& input, std::int64_t kept, const nn::DropPath& drop) const {
    const auto first = [&](const Tensor& t) { return kept < t.size(1) ? t.narrow(1, 0, kept) : t; };
    const auto [x, x_normed] = ops::norm(input, norm1_);
    const auto qkv = qkv_(x_normed).unflatten(-1, {3, -1, head_size_}).unbind(2);  // each [B, T, H, N]
    const Tensor heads = ops::attention(first(qkv[0]).transpose(1, 2), qkv[1].transpose(1, 2), qkv[2].transpose(1, 2));
    const Tensor attended = proj_(heads.transpose(1, 2).flatten(2));
    const auto [y, y_normed] = ops::add_norm(first(x), attended, drop.scales(index_, Branch::kTokenMix), norm2_);
    return ops::residual(y, {fc2_(ops::gelu(fc1_(y_normed)))}, drop.scales(index_, Branch::kChannelMix));
  }

 private:
  std::int64_t index_;
  std::int64_t head_size_;
  ops::Norm norm1_, norm2_;
  nn::Linear qkv_, proj_, fc1_, fc2_;
};

/// Keeps the class token's row, and resizes the rest.
Tensor resize_positions(const Tensor& table, Grid from, Grid to) {
  if (from == to) return table;
  return at::cat({table.slice(1, 0, 1), nn::resize_positions(table.slice(1, 1), from, to, nn::Antialias::kOn)}, 1);
}

class Model final : public Backbone {
 public:
  explicit Model(const ModelSettings& model)
      : drop_path_(model.drop_path),
        patches_(nn::Scope(*this) / "patch_embed" / "proj", model.patch_size, model.width),
        grid_(patches_.grid(model.image_size)),
        class_token_(nn::Scope(*this).parameter("cls_token", init::normal({1, 1, model.width}, 1e-6))),
        positions_(
            nn::Scope(*this).parameter("pos_embed", init::normal({1, 1 + grid_.tokens(), model.width}, kDeviation))),
        norm_(nn::make_norm(nn::Scope(*this) / "norm", model.width, kEps)),
        head_(linear(nn::Scope(*this) / "head", model.width, model.classes.value_or(kDefaultClasses))) {
    for (std::int64_t l = 0; l < model.depth; ++l) blocks_.emplace_back(nn::Scope(*this) / "blocks" / l, model, l);
  }

  Tensor embed(const Input& input) override {
    Tensor x = at::cat({class_token_.expand({input.images.size(0), -1, -1}), patches_(input.images)}, 1);
    x = x + resize_positions(positions_, grid_, patches_.grid(input.images));
    const nn::DropPath drop(input.seeds, drop_path_, std::ssize(blocks_), x.device());
    for (std::int64_t l = 0; l < std::ssize(blocks_); ++l) {
      const std::int64_t kept =
          l + 1 == std::ssize(blocks_) ? 1 : x.size(1);  // at the end, only the class token is read
      const auto run = [block = blocks_[l], kept, drop](const ops::Tensors& in) {
        return ops::Tensors{block(in[0], kept, drop)};
      };
      x = ops::run_layer(l < recomputed_layers() ? ops::Keep::kNothing : ops::Keep::kEverything, {x}, run).front();
    }
    return nn::norm_stream(x.squeeze(1), norm_);
  }

  Tensor classify(const Tensor& embedding) override { return head_(embedding); }

  [[nodiscard]] std::string head_prefix() const override { return "head."; }

  [[nodiscard]] Tensor adapt(const std::string& name, const Tensor& stored, ImageSize trained_size) const override {
    const Grid trained = patches_.grid(trained_size);
    if (name != "pos_embed" || stored.dim() != 3 || stored.size(1) != 1 + trained.tokens()) return stored;
    return resize_positions(stored, trained, grid_);
  }

 private:
  double drop_path_;
  nn::PatchEmbedding patches_;
  Grid grid_;
  Tensor class_token_, positions_;
  std::vector<Block> blocks_;
  ops::Norm norm_;
  nn::Linear head_;
};

std::optional<SettingProblem> check(const ModelSettings& model) {
  const auto problem = check_heads(model);
  return problem ? problem : check_plain_residuals(model);
}

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  if (!tensors.contains("blocks.0.attn.qkv.weight")) return std::nullopt;
  auto inferred = infer_sizes(tensors, {.patch_weight = "patch_embed.proj.weight",
                                        .layers = "blocks.",
                                        .head_weight = "head.weight",
                                        .extra_tokens = 1});
  if (!inferred) return std::nullopt;
  // No shape shows the number of heads. All the usual sizes have heads of 64.
  ModelSettings& model = inferred->model;
  model.head_size = model.width % 64 == 0 ? 64 : model.width;
  inferred->assumptions.push_back("model.head_size=" + std::to_string(model.head_size));
  return inferred;
}

const bool kRegistered = register_backbone({
    .name = "vit",
    .create = [](const ModelSettings& model) { return std::make_shared<Model>(model); },
    .check = check,
    .infer = infer,
    .footprint = vit_footprint,
});

}  // namespace
}  // namespace keel::models::vit

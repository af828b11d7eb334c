// VMamba, the current and the vanilla family, under its own key names. A map is [B, rows, columns, C].
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include "keel/error.h"
#include "keel/selective_scan.h"
#include "models/registry.h"
#include "models/stages.h"
#include "models/transformer.h"
#include "models/vmamba_footprint.h"
#include "models/vmamba_shape.h"
#include "models/vmamba_weights.h"
#include "nn/init.h"
#include "nn/patches.h"

namespace keel::models::vmamba {
namespace {

using at::Tensor;
using Branch = nn::DropPath::Branch;
using Activation = Tensor (*)(const Tensor&);
namespace init = nn::init;

Activation activation_named(const std::string& name) {
  if (name == "silu") return ops::silu;
  if (name == "gelu") return ops::gelu;
  if (name == "sigmoid") return ops::sigmoid;
  return [](const Tensor& x) { return x.relu(); };
}

nn::Linear unbiased_linear(const nn::Scope& scope, std::int64_t inputs, std::int64_t outputs) {
  return {scope, init::normal({outputs, inputs}, init::kVitDeviation)};
}

Grid grid_of_map(const Tensor& map) { return {.rows = map.size(1), .columns = map.size(2)}; }

/// Cuts the map's last rows and columns off, or repeats the very last.
Tensor fit_to_grid(Tensor map, Grid grid) {
  for (const auto& [axis, length] : {std::pair{1, grid.rows}, {2, grid.columns}}) {
    while (map.size(axis) < length) map = at::cat({map, map.narrow(axis, -1, 1)}, axis);
    if (map.size(axis) > length) map = map.narrow(axis, 0, length);
  }
  return map;
}

/// The initial values that decide how long a scan remembers.
struct Dynamics {
  Tensor dt_weight, dt_bias, a_logs;
};

Dynamics initial_dynamics(const Shape& shape, Shape::Widths widths) {
  const Tensor weight = at::empty({kDirections, widths.scan, widths.dt_rank});
  const Tensor bias = at::empty({kDirections, widths.scan});
  const Tensor logs = at::empty({kDirections * widths.scan, shape.state_size});
  if (shape.ssm_init == "v1") return {weight.normal_(0, 0.1), bias.normal_(0, 0.1), logs.normal_()};
  if (shape.ssm_init == "v2") return {weight.uniform_(0, 0.1), bias.uniform_(0, 0.1), logs.zero_()};
  const double bound = 1 / std::sqrt(widths.dt_rank);
  return {.dt_weight = weight.uniform_(-bound, bound),
          .dt_bias = bias.uniform_(std::log(1e-3), std::log(0.1)).exp().expm1().log(),  // the inverse of softplus
          .a_logs = logs.copy_(at::arange(1, shape.state_size + 1, at::kFloat).log())};
}

/// The token mix: a selective scan of the grid in four orders.
class Ss2d {
 public:
  Ss2d(const nn::Scope& scope, const Shape& shape, Shape::Widths widths)
      : is_gated_(shape.is_gated),
        activation_(activation_named(shape.ssm_activation)),
        in_proj_(unbiased_linear(scope / "in_proj", widths.stream, (is_gated_ ? 2 : 1) * widths.scan)),
        out_norm_(nn::make_norm(scope / "out_norm", widths.scan)),
        out_proj_(unbiased_linear(scope / "out_proj", widths.scan, widths.stream)) {
    const std::int64_t channels = widths.scan, side = shape.conv_size;
    if (side > 0) {
      const nn::Scope conv = scope / "conv2d";
      conv_weight_ = conv.parameter("weight", init::by_fan_in({channels, 1, side, side}));
      if (shape.has_conv_bias) {
        conv_bias_ = conv.parameter("bias", init::uniform({channels}, 1 / static_cast<double>(side)));
      }
    }
    const std::int64_t projected = widths.dt_rank + (2 * shape.state_size);
    x_weight_ =
        scope.parameter("x_proj_weight", init::uniform({kDirections, projected, channels}, 1 / std::sqrt(channels)));
    const Dynamics initial = initial_dynamics(shape, widths);
    dt_weight_ = scope.parameter("dt_projs_weight", initial.dt_weight);
    dt_bias_ = scope.parameter("dt_projs_bias", initial.dt_bias);
    a_logs_ = scope.parameter("A_logs", initial.a_logs);
    skip_ = scope.parameter("Ds", init::constant({kDirections * channels}, 1));
  }

  Tensor operator()(const Tensor& input, Grid grid) const {  // [B, T, C]
    const Tensor projected = in_proj_(input);
    const ops::Tensors halves = is_gated_ ? projected.chunk(2, -1) : ops::Tensors{projected, Tensor()};
    const Tensor &x = halves[0], &z = halves[1];
    const Tensor u = activation_(conv_weight_.defined() ? ops::depthwise_conv(x, grid, conv_weight_, conv_bias_) : x);
    const Tensor selection = ops::linear(u, x_weight_.flatten(0, 1)).unflatten(-1, {kDirections, -1});
    const Tensor a = a_logs_.exp().neg().unflatten(0, {kDirections, -1});
    const Tensor y = selective_scan(u, selection, dt_weight_, dt_bias_, a, skip_.view({kDirections, -1}), grid);
    if (!is_gated_ || activation_ == ops::silu) return out_proj_(ops::gated_norm(y, z, out_norm_));
    return out_proj_(ops::gated_norm(y, {}, out_norm_).mul(activation_(z)));
  }

 private:
  bool is_gated_;
  Activation activation_;
  nn::Linear in_proj_;
  ops::Norm out_norm_;
  nn::Linear out_proj_;
  Tensor conv_weight_, conv_bias_, x_weight_, dt_weight_, dt_bias_, a_logs_, skip_;
};

class Block {
 public:
  Block(const nn::Scope& scope, const Shape& shape, Shape::Widths widths, std::int64_t index)
      : index_(index), norm_(nn::make_norm(scope / "norm", widths.stream)), ss2d_(scope / "op", shape, widths) {
    if (widths.mlp == 0) return;
    mlp_ = Mlp{.norm = nn::make_norm(scope / "norm2", widths.stream),
               .up = vit_linear(scope / "mlp" / "fc1", widths.stream, widths.mlp),
               .activation = activation_named(shape.mlp_activation),
               .down = vit_linear(scope / "mlp" / "fc2", widths.mlp, widths.stream)};
  }

  Tensor operator()(const Tensor& map, const nn::DropPath& drop) const {
    const auto [x, x_normed] = ops::norm(map.flatten(1, 2), norm_);
    const auto token_mix = [&](const Tensor& tokens) { return ss2d_(tokens, grid_of_map(map)); };
    const Tensor mixed = drop.unless_dropped(index_, Branch::kTokenMix, x_normed, token_mix);
    const Tensor scales = drop.scales(index_, Branch::kTokenMix);
    if (!mlp_) return ops::residual(x, {mixed}, scales).view(map.sizes());
    const auto [y, y_normed] = ops::add_norm(x, mixed, scales, mlp_->norm);
    const Tensor branch = drop.unless_dropped(index_, Branch::kChannelMix, y_normed, *mlp_);
    return ops::residual(y, {branch}, drop.scales(index_, Branch::kChannelMix)).view(map.sizes());
  }

 private:
  struct Mlp {
    Tensor operator()(const Tensor& normed) const { return down(activation(up(normed))); }

    ops::Norm norm;
    nn::Linear up;
    Activation activation;
    nn::Linear down;
  };

  std::int64_t index_;
  ops::Norm norm_;
  Ss2d ss2d_;
  std::optional<Mlp> mlp_;
};

/// With a bias, and LibTorch's initial values.
class Convolution {
 public:
  Convolution(const nn::Scope& scope, std::int64_t inputs, std::int64_t outputs, ops::Window window)
      : window_(window),
        weight_(scope.parameter("weight", init::by_fan_in({outputs, inputs, window.size, window.size}))),
        bias_(scope.parameter("bias", init::uniform({outputs}, 1 / std::sqrt(inputs * window.size * window.size)))) {}

  Tensor operator()(const Tensor& map) const { return ops::convolution(map, weight_, bias_, window_); }

 private:
  ops::Window window_;
  Tensor weight_, bias_;
};

/// What makes a stage's first map: of the images, or of the last map of the stage before.
using Entry = std::function<Tensor(const Tensor& map)>;

Entry make_stem(const nn::Scope& scope, const Shape& shape) {
  const auto norm_at = [&](std::int64_t index, std::int64_t width) {
    return shape.has_patch_norm ? std::optional(nn::make_norm(scope / index, width)) : std::nullopt;
  };
  const bool is_single = shape.stem.size() == 1;
  const std::int64_t inner = is_single ? shape.width : shape.width / 2;
  const Convolution first(scope / 0, 3, inner, shape.stem.front());
  const std::optional<ops::Norm> first_norm = norm_at(2, inner);
  if (is_single) {
    return
        [=](const Tensor& images) { return first_norm ? nn::norm_stream(first(images), *first_norm) : first(images); };
  }
  const Convolution second(scope / 5, inner, shape.width, shape.stem.back());
  return [=, second_norm = norm_at(7, shape.width)](const Tensor& images) {
    const Tensor map = first(images), tokens = map.flatten(1, 2);
    const Tensor x =
        second(ops::gelu(first_norm ? ops::gated_norm(tokens, {}, *first_norm) : tokens).view(map.sizes()));
    return second_norm ? nn::norm_stream(x, *second_norm) : x;
  };
}

/// Joins the tokens of each cell of 2 x 2, column by column, with zeros beyond an odd side.
Tensor merge_patches(const Tensor& map) {
  const std::int64_t below = map.size(1) % 2, right = map.size(2) % 2;
  const Tensor even = below + right > 0 ? at::constant_pad_nd(map, {0, 0, 0, right, 0, below}) : map;
  return even.unflatten(2, {-1, 2}).unflatten(1, {-1, 2}).permute({0, 1, 3, 4, 2, 5}).flatten(3);
}

Entry make_downsample(const nn::Scope& scope, const Shape& shape, std::int64_t width) {
  if (shape.downsample) {
    const Convolution convolution(scope / 1, width, 2 * width, *shape.downsample);
    const ops::Norm norm = nn::make_norm(scope / 3, 2 * width);
    return [=](const Tensor& map) { return nn::norm_stream(convolution(map), norm); };
  }
  const ops::Norm norm = nn::make_norm(scope / "norm", 4 * width);
  return [=, reduction = unbiased_linear(scope / "reduction", 4 * width, 2 * width)](const Tensor& map) {
    const Tensor cells = merge_patches(map);
    return reduction(ops::gated_norm(cells.flatten(1, 2), {}, norm)).unflatten(1, {cells.size(1), cells.size(2)});
  };
}

class Model final : public Backbone {
 public:
  explicit Model(const ModelSettings& model)
      : shape_(model),
        drop_path_{model.drop_path, model.even_drop_path},
        norm_(nn::make_norm(nn::Scope(*this) / "classifier" / "norm", shape_.stages().back().width)),
        head_(vit_linear(nn::Scope(*this) / "classifier" / "head", shape_.stages().back().width,
                         model.classes.value_or(kDefaultClasses))) {
    entries_.push_back(make_stem(nn::Scope(*this) / "patch_embed", shape_));
    for (std::size_t stage = 0; stage < shape_.depths.size(); ++stage) {
      const nn::Scope scope = nn::Scope(*this) / "layers" / static_cast<std::int64_t>(stage);
      const Shape::Widths widths = shape_.widths(stage);
      for (std::int64_t block = 0; block < shape_.depths[stage]; ++block) {
        blocks_.emplace_back(scope / "blocks" / block, shape_, widths, shape_.first_layer(stage) + block);
      }
      if (stage + 1 < shape_.depths.size()) {
        entries_.push_back(make_downsample(scope / "downsample", shape_, widths.stream));
      }
    }
  }

  /// Masks lie on the first stage's grid, and the mask token has that stage's width. Only the last stage has the final
  /// norm's width, so no earlier layer is returned. Both grids are those that the stages' strides give: where a
  /// convolution drops a partial patch, its neighbour stands in for it.
  std::vector<Tokens> tokens(const Input& input, std::int64_t layers) override {
    const Grid grid = nn::grid_of(size_of_images(input), shape_.stages().back().stride);
    std::vector<Tokens> outputs;
    for (const Tensor& map : run_stages(input, layers)) {
      outputs.push_back({.summary = map.mean({1, 2}), .patches = fit_to_grid(map, grid).flatten(1, 2)});
    }
    return outputs;
  }

  Tensor embed(const Input& input) override { return run_stages(input, 1).back().mean({1, 2}); }
  Tensor classify(const Tensor& embedding) override { return head_(embedding); }
  [[nodiscard]] std::string head_prefix() const override { return "classifier.head."; }

 private:
  static ImageSize size_of_images(const Input& input) {
    return {.height = input.images.size(2), .width = input.images.size(3)};
  }

  [[nodiscard]] Tensor masked(const Tensor& map, const Input& input) const {
    if (!input.masks.defined()) return map;
    const Grid grid = nn::grid_of(size_of_images(input), shape_.stages().front().stride);
    const Tensor masks = fit_to_grid(input.masks.unflatten(1, {grid.rows, grid.columns}), grid_of_map(map));
    return nn::mask_patches(map, masks, input.mask_token);
  }

  /// The maps of the last stage's last `layers` blocks, after the final norm.
  [[nodiscard]] ops::Tensors run_stages(const Input& input, std::int64_t layers) const {
    if (const auto problem = shape_.check_size(size_of_images(input))) {
      throw InputError(problem->key + " " + problem->cause, problem->fix);
    }
    const auto run = [](ops::Keep keep, const Tensor& x, const Entry& layer) {
      return ops::run_layer(keep, {x}, [layer](const ops::Tensors& in) { return ops::Tensors{layer(in[0])}; }).front();
    };
    const std::int64_t depth = std::ssize(blocks_), first_output = depth - std::min(layers, shape_.depths.back());
    const nn::DropPath drop(input.seeds, drop_path_, depth, input.images.device());
    ops::Tensors outputs;
    Tensor map = input.images.movedim(1, 3);
    for (std::size_t stage = 0; stage < entries_.size(); ++stage) {
      map = run(ops::Keep::kCostlyResults, map, entries_[stage]);
      if (stage == 0) map = masked(map, input);
      for (std::int64_t l = shape_.first_layer(stage); l < shape_.first_layer(stage + 1); ++l) {
        map = run(kept_by(*this, l, depth, ops::Keep::kCostlyResults), map,
                  [block = blocks_[l], drop](const Tensor& x) { return block(x, drop); });
        if (l >= first_output) outputs.push_back(nn::norm_stream(map, norm_));
      }
    }
    return outputs;
  }

  Shape shape_;
  nn::DropPath::Rate drop_path_;
  ops::Norm norm_;
  nn::Linear head_;
  std::vector<Entry> entries_;
  std::vector<Block> blocks_;
};

const bool kRegistered = register_backbone({
    .name = "vmamba",
    .create = [](const ModelSettings& model) { return std::make_shared<Model>(model); },
    .check = check,
    .infer = infer,
    .operators = {"selective_scan"},
    .footprint = footprint,
    .options = options(),
    .stages = [](const ModelSettings& model) { return Shape(model).stages(); },
    .layer_of = layer_of,
});

}  // namespace
}  // namespace keel::models::vmamba

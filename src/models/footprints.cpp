// The counts of vectors are fitted to the CPU allocator's. The terms for a GPU follow from what its kernels allocate.
#include "models/footprints.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "models/registry.h"
#include "models/stages.h"
#include "models/transformer.h"
#include "nn/patches.h"
#include "ops/linear/products.h"
#include "ops/linear/sparse_product.h"

namespace keel::models {
namespace {

struct Dimensions {
  Dimensions(const ModelSettings& model, c10::Device device, c10::ScalarType precision)
      : patches(static_cast<double>(nn::grid_of(model.image_size, model.patch_size, model).tokens())),
        width(static_cast<double>(model.width)),
        depth(static_cast<double>(model.depth)),
        head_size(static_cast<double>(model.head_size)),
        patch_values(static_cast<double>(3 * model.patch_size * model.patch_size)),
        classes(static_cast<double>(model.classes.value_or(kDefaultClasses))),
        value(static_cast<double>(c10::elementSize(precision))),
        narrow(width * value),
        wide(width * sizeof(float)),
        widened(precision == at::kBFloat16 && ops::emulates_bf16(device) ? 2 * wide : 0),
        wkv_scratch(device.is_cpu() ? 0 : width * (8 + (head_size / 4))) {}

  /// The patch embedding, the positions, the last norm and the head.
  [[nodiscard]] double outer_parameters() const { return (width * (patch_values + patches + classes + 3)) + classes; }
  [[nodiscard]] double casts_of(double parameters) const { return narrow < wide ? parameters * value : 0; }
  [[nodiscard]] double patch_bytes() const { return patch_values * value; }

  double patches, width, depth, head_size, patch_values, classes;
  /// Bytes of one value in the products' type, and of a vector of the model's width in that type and in fp32.
  double value, narrow, wide;
  /// Per token: the fp32 copies of emulated bf16, and the states of a GPU's WKV kernels in backward.
  double widened, wkv_scratch;
};

/// The two norms of a layer, and its channel mix.
double shared_rwkv_parameters(const ModelSettings& model, double width) {
  return width * ((9 * width) + 6 + (model.key_norm ? 8 : 0));
}

/// The parameters of a Transformer, without its token mixes.
double transformer_parameters(const ModelSettings& model, const Dimensions& d) {
  const auto hidden = static_cast<double>(mlp_width(model));
  const double bias = has_bias(model, "mlp") ? 1 : 0;
  const double mlp = (hidden * (d.width + bias) * (model.mlp == "swiglu" ? 2 : 1)) + (d.width * (hidden + bias));
  const double block = mlp + (d.width * (model.layer_scale ? 6 : 4));
  const std::int64_t class_rows = model.class_position && !is_rotary(model) ? class_tokens(model) : 0;
  const auto tokens =
      static_cast<double>(class_tokens(model) + class_rows + model.registers + (model.mask_token ? 1 : 0));
  const double absent =
      (is_rotary(model) ? d.patches : 0) + (has_bias(model, "patch") ? 0 : 1) + (model.pool == "raw_mean" ? 2 : 0);
  const double vectors = tokens + (model.pre_norm ? 2 : 0) - absent;
  const double attention_pool = model.pool == "attention" ? mlp + (d.width * ((4 * d.width) + 7)) : 0;
  const double wider_head = model.pool == "class_mean" ? d.classes * d.width : 0;
  const double second_head = model.pool == "distilled" ? d.classes * (d.width + 1) : 0;
  return d.outer_parameters() + (vectors * d.width) + attention_pool + wider_head + second_head + (d.depth * block);
}

double transformer_tokens(const ModelSettings& model, const Dimensions& d) {
  return d.patches + static_cast<double>(class_tokens(model) + model.registers);
}

constexpr double kRanks7 = (4 * 28) + 64 + 120 + (5 * 24);

/// The parameters of the time mixes of all layers.
double time_mix_parameters(const Dimensions& d) {
  constexpr double kValueResidual = (2 * 24) + 1;  // which the first layer lacks
  return d.width * ((d.depth * ((4 * d.width) + (2 * kRanks7) + 13)) - kValueResidual);
}

/// The time mix joins the matrices that share an input, in fp32 too.
double time_mix_casts(const Dimensions& d, double parameters) {
  return std::max(d.casts_of(parameters), d.depth * ((3 * d.width) + kRanks7) * d.narrow);
}

/// The bytes that a time mix keeps for each token.
double kept_by_time_mix(const Dimensions& d, c10::Device device) {
  return (7 * d.narrow) + (device.is_cpu() ? d.wide : d.width * d.head_size / 8) + (1.75 * kRanks7 * d.value);
}

/// The norm, the shift, the blends with their offsets, the gates with their stack, WKV's operands and its gated result.
double added_by_time_mix(const Dimensions& d) { return (24 * d.narrow) + (5 * 24 * d.value); }

}  // namespace

Footprint vit_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  const Dimensions d(model, device, precision);
  const auto biases = static_cast<double>(std::ranges::count_if(
      std::array{"q", "k", "v", "proj"}, [&](const char* layer) { return has_bias(model, layer); }));
  const double parameters = transformer_parameters(model, d) + (d.depth * d.width * ((4 * d.width) + biases));
  const double tokens = transformer_tokens(model, d);
  const double mlp_vectors = (model.mlp == "swiglu" ? 3 : 2) * static_cast<double>(mlp_width(model)) / d.width;
  // Without gradients, this activation holds three tensors of the hidden width at once.
  const double passing_vectors = mlp_vectors * (model.mlp == "quick_gelu" ? 1.5 : 1);
  const double mlp_share = std::min(static_cast<double>(mlp_width(model)) / (4 * d.width), 1.0);
  const bool skips_last = !pools_patches(model);  // that layer then computes little but the class token
  const bool keeps_weights = ops::attention_keeps_weights(device, precision, std::llround(tokens), model.head_size);
  const bool is_unfused =
      keeps_weights && !ops::has_attention_kernel(device, precision, std::llround(tokens), model.head_size);
  // A fused kernel keeps q and k as they were projected, with v, beside the rotated ones.
  const double vectors = 8 + mlp_vectors + (is_rotary(model) && !is_unfused ? 2 : 0);
  const double pooling = model.pool == "attention" ? 3 * d.narrow : 0;
  // On a GPU, autocast has the softmax in fp32, which is kept beside its cast.
  const double weights = d.narrow + (!device.is_cpu() && d.narrow < d.wide ? d.wide : 0);
  const double attention = keeps_weights ? tokens * weights / d.head_size : 0;
  const double scores = is_unfused ? attention : 0;
  const double attention_grads = std::max((2 * scores) - (12 * d.narrow), 0.0);  // the MLP's are freed by then
  return {
      .parameters = parameters,
      .casts = d.casts_of(parameters),
      .tokens = tokens,
      .layers = skips_last ? std::max(d.depth - 1, 1.0) : d.depth,
      .kept_by_layer = (vectors * d.narrow) + (2 * d.wide) + (1.25 * d.widened) + attention,
      .kept_by_recomputed_layer = d.wide,
      .kept_outside_layers = d.patch_bytes() + (((skips_last ? 3.5 : 1) + (model.pre_norm ? 1 : 0)) * d.wide) + pooling,
      .in_backward = (3 * d.narrow) + d.wide + d.widened + attention_grads,
      .in_inference = d.patch_bytes() + ((4 + passing_vectors) * d.narrow) + (2 * d.wide) +
                      (2.5 * mlp_share * d.widened) + std::max(scores, attention_grads)};
}

Footprint vrwkv4_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  const Dimensions d(model, device, precision);
  const double vectors = 5 + (model.key_norm ? 2 : 0) + (model.layer_scale ? 2 : 0);
  const double layer = shared_rwkv_parameters(model, d.width) + (d.width * ((4 * d.width) + vectors));
  const auto hidden = static_cast<double>(model.option<std::int64_t>("head_hidden"));
  const double longer_head = hidden > 0 ? (hidden * (d.width + 1)) + ((hidden - d.width) * d.classes) : 0;
  const double parameters = d.outer_parameters() + longer_head + (2 * d.width) + (d.depth * layer);
  // The stream between the two branches is either kept or computed again. A branch reads a norm or a cast of it.
  const double kept_stream = model.post_norm || model.layer_scale ? d.wide : 0;
  const double branch_inputs = model.post_norm && d.narrow == d.wide ? 0 : 2 * d.narrow;
  const bool stores_relu = model.key_norm || !ops::suits_sparse_product(device, precision, model.width);
  const double cheap_results = ((stores_relu ? 10 : 6) * d.narrow) + branch_inputs + d.wide - kept_stream;
  return {.parameters = parameters,
          .casts = d.casts_of(parameters),
          .tokens = d.patches,
          .layers = d.depth,
          .kept_by_layer = (11 * d.narrow) + d.wide + kept_stream,
          .kept_by_recomputed_layer = d.wide,
          .kept_outside_layers = d.patch_bytes() + (2 * d.wide),
          .in_backward = cheap_results + (2 * d.narrow) + (3 * d.wide) + d.widened,
          .in_inference = d.patch_bytes() + ((stores_relu ? 10 : 7) * d.narrow) + (6 * d.wide) + d.widened,
          .added_by_keeping = cheap_results};
}

Footprint vrwkv6_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  constexpr double kRanks = (5 * 32) + 64;
  const Dimensions d(model, device, precision);
  const double vectors = 10 + (model.key_norm ? 2 : 0) + (model.layer_scale ? 2 : 0);
  const double layer = shared_rwkv_parameters(model, d.width) + (d.width * ((5 * d.width) + (2 * kRanks) + vectors));
  const double parameters = d.outer_parameters() + (2 * d.width) + (d.depth * layer);
  const double wkv_states = device.is_cpu() ? 0 : d.width * d.head_size / 64;
  return {.parameters = parameters,
          .casts = d.casts_of(parameters),
          .tokens = d.patches,
          .layers = d.depth,
          .kept_by_layer = (13 * d.narrow) + d.wide + (2 * kRanks * d.value) + wkv_states,
          .kept_by_recomputed_layer = d.wide,
          .kept_outside_layers = d.patch_bytes() + (2 * d.wide),
          .in_backward = (20 * d.narrow) + (4 * d.wide) + d.widened + d.wkv_scratch,
          .in_inference = d.patch_bytes() + (10 * d.narrow) + (8 * d.wide) + d.widened,
          .added_by_keeping = (21 * d.narrow) + d.wide};
}

Footprint vrwkv7_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  const Dimensions d(model, device, precision);
  const double parameters =
      d.outer_parameters() + time_mix_parameters(d) + (d.depth * (shared_rwkv_parameters(model, d.width) + 2));
  return {.parameters = parameters,
          .casts = time_mix_casts(d, parameters),
          .tokens = d.patches,
          .layers = d.depth,
          .kept_by_layer = kept_by_time_mix(d, device) + (6 * d.narrow) + d.wide,
          .kept_by_recomputed_layer = d.wide,
          .kept_outside_layers = d.patch_bytes() + d.narrow + d.wide,
          .in_backward = (32 * d.narrow) + (3.5 * d.wide) + d.widened + d.wkv_scratch,
          .in_inference = d.patch_bytes() + (23 * d.narrow) + (2 * d.wide) + d.widened + (1.25 * kRanks7 * d.value),
          .added_by_keeping = added_by_time_mix(d) + (7 * d.narrow) + (2 * d.wide)};
}

Footprint vit_rwkv7_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  const Dimensions d(model, device, precision);
  const double parameters = transformer_parameters(model, d) + time_mix_parameters(d);
  return {.parameters = parameters,
          .casts = time_mix_casts(d, parameters),
          .tokens = transformer_tokens(model, d),
          .layers = d.depth,
          .kept_by_layer = kept_by_time_mix(d, device) + ((model.mlp == "swiglu" ? 6.3 : 5) * d.narrow) + (2 * d.wide),
          .kept_by_recomputed_layer = d.wide,
          .kept_outside_layers = d.patch_bytes() + d.narrow + d.wide,
          .in_backward = (30 * d.narrow) + (2.5 * d.wide) + d.widened + d.wkv_scratch,
          .in_inference = d.patch_bytes() + (23 * d.narrow) + d.wide + d.widened + (1.25 * kRanks7 * d.value),
          .added_by_keeping = added_by_time_mix(d) + ((model.mlp == "swiglu" ? 3.7 : 5) * d.narrow)};
}

Footprint guessed_footprint(ModelSettings model, c10::Device device, c10::ScalarType precision) {
  Footprint guess;
  for (const Stages stages(model); const Stage& stage : stages.all | std::views::reverse) {  // the first stage wins
    model.depth = stage.layers;
    model.width = stage.width;
    model.patch_size = stage.stride;
    const Dimensions d(model, device, precision);
    const Footprint vit = vit_footprint(model, device, precision);
    const double layer = 128 * d.narrow;
    guess = {.parameters = guess.parameters + vit.parameters,
             .casts = guess.casts + vit.casts,
             .tokens = d.patches,
             .layers = guess.layers + d.depth,
             .kept_by_layer = layer,
             .kept_by_recomputed_layer = layer,
             .kept_outside_layers = d.patch_bytes(),
             .in_backward = layer,
             .in_inference = d.patch_bytes() + layer};
  }
  return guess;
}

}  // namespace keel::models

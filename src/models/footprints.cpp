#include "models/footprints.h"

#include <algorithm>

#include "models/registry.h"
#include "nn/patches.h"
#include "ops/products.h"

namespace keel::models {
namespace {

struct Dimensions {
  Dimensions(const ModelSettings& model, c10::Device device, c10::ScalarType precision)
      : patches(static_cast<double>(nn::grid_of(model.image_size, model.patch_size).tokens())),
        width(static_cast<double>(model.width)),
        depth(static_cast<double>(model.depth)),
        patch_values(static_cast<double>(3 * model.patch_size * model.patch_size)),
        classes(static_cast<double>(model.classes.value_or(kDefaultClasses))),
        value_bytes(static_cast<double>(c10::elementSize(precision))),
        narrow(width * value_bytes),
        wide(width * sizeof(float)),
        is_emulated(precision == at::kBFloat16 && ops::emulates_bf16(device)) {}

  /// The patch embedding, the positions, the last norm and the head.
  [[nodiscard]] double outer_parameters() const { return (width * (patch_values + patches + classes + 3)) + classes; }
  [[nodiscard]] double patch_bytes() const { return patch_values * value_bytes; }

  double patches, width, depth, patch_values, classes, value_bytes;
  /// Bytes of a vector of the model's width: in the products' type, and in fp32.
  double narrow, wide;
  /// Products then work on fp32 copies.
  bool is_emulated;
};

/// The two norms of a layer, and its channel mix.
double shared_rwkv_parameters(const ModelSettings& model, double width) {
  return width * ((9 * width) + 6 + (model.key_norm ? 8 : 0));
}

}  // namespace

Footprint vit_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  const Dimensions d(model, device, precision);
  return {.parameters = d.outer_parameters() + (2 * d.width) + (d.depth * d.width * ((12 * d.width) + 13)),
          .tokens = d.patches + 1,
          .layers = std::max(d.depth - 1, 1.0),  // the last computes little but the class token
          .kept_by_layer = (14 * d.narrow) + (2 * d.wide),
          .kept_by_recomputed_layer = d.wide,
          .kept_outside_layers = d.patch_bytes(),
          .in_backward = 10 * d.wide,
          .in_inference = d.patch_bytes() + (14 * d.wide)};
}

Footprint vrwkv6_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  constexpr double kRanks = (5 * 32) + 64;
  const Dimensions d(model, device, precision);
  const double vectors = 10 + (model.key_norm ? 2 : 0) + (model.layer_scale ? 2 : 0);
  const double layer = shared_rwkv_parameters(model, d.width) + (d.width * ((5 * d.width) + (2 * kRanks) + vectors));
  return {.parameters = d.outer_parameters() + (2 * d.width) + (d.depth * layer),
          .tokens = d.patches,
          .layers = d.depth,
          .kept_by_layer = (13 * d.narrow) + (2 * d.wide),
          .kept_by_recomputed_layer = d.wide,
          .kept_outside_layers = d.patch_bytes() + (2 * d.wide),
          .in_backward = 45 * d.narrow,
          .in_inference = d.patch_bytes() + (30 * d.narrow)};
}

Footprint vrwkv7_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  constexpr double kRanks = (4 * 28) + 64 + 120 + (5 * 24);
  constexpr double kValueResidual = (2 * 24) + 1;  // which the first layer lacks
  const Dimensions d(model, device, precision);
  const double layer = shared_rwkv_parameters(model, d.width) + (d.width * ((4 * d.width) + (2 * kRanks) + 13)) + 2;
  return {.parameters = d.outer_parameters() + (d.depth * layer) - (kValueResidual * d.width),
          .tokens = d.patches,
          .layers = d.depth,
          .kept_by_layer = (17 * d.narrow) + (2 * d.wide),
          .kept_by_recomputed_layer = d.wide,
          .kept_outside_layers = d.patch_bytes() + (2 * d.wide),
          .in_backward = 45 * d.narrow,
          .in_inference = d.patch_bytes() + (30 * d.narrow)};
}

Footprint guessed_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  const Dimensions d(model, device, precision);
  const double layer = 128 * d.narrow;
  return {.parameters = vit_footprint(model, device, precision).parameters,
          .tokens = d.patches,
          .layers = d.depth,
          .kept_by_layer = layer,
          .kept_by_recomputed_layer = layer,
          .kept_outside_layers = d.patch_bytes(),
          .in_backward = layer,
          .in_inference = d.patch_bytes() + layer};
}

}  // namespace keel::models

#include "models/vmamba_footprint.h"

#include <algorithm>
#include <cmath>

#include "models/registry.h"
#include "models/vmamba_shape.h"
#include "ops/linear/matrix_product.h"

namespace keel::models::vmamba {
namespace {

constexpr double kFp32 = sizeof(float);

/// The values of one token in a block.
struct Channels {
  Channels(const Shape& shape, std::size_t stage) : Channels(shape, shape.widths(stage)) {}
  Channels(const Shape& shape, Shape::Widths widths)
      : stream(static_cast<double>(widths.stream)),
        scan(static_cast<double>(widths.scan)),
        projected(shape.is_gated ? 2 * scan : scan),
        dt_rank(static_cast<double>(widths.dt_rank)),
        state(static_cast<double>(shape.state_size)),
        selection(kDirections * (dt_rank + (2 * state))),
        mlp(static_cast<double>(widths.mlp)),
        mlp_stream(mlp > 0 ? stream : 0) {}

  double stream, scan, projected, dt_rank, state, selection;
  /// Both are 0 without an MLP.
  double mlp, mlp_stream;
};

double area_of(ops::Window window) { return static_cast<double>(window.size * window.size); }

double block_parameters(const Shape& shape, const Channels& c) {
  const auto conv =
      static_cast<double>((shape.conv_size * shape.conv_size) + (shape.conv_size > 0 && shape.has_conv_bias ? 1 : 0));
  const double scan = c.scan * (conv + c.selection + (kDirections * (c.dt_rank + c.state + 2)) + 2);
  return (c.stream * (2 + c.projected + c.scan)) + scan + (c.mlp * ((2 * c.stream) + 1)) + (3 * c.mlp_stream);
}

double count_all_parameters(const Shape& shape, double classes) {
  double count = 0, inputs = 3;
  for (const ops::Window& window : shape.stem) {
    const auto outputs = static_cast<double>(shape.width >> (&window == &shape.stem.back() ? 0 : 1));
    count += outputs * ((inputs * area_of(window)) + (shape.has_patch_norm ? 3 : 1));
    inputs = outputs;
  }
  for (std::size_t stage = 0; stage < shape.depths.size(); ++stage) {
    const Channels c(shape, stage);
    if (stage > 0) {
      count += shape.downsample ? c.stream * ((inputs * area_of(*shape.downsample)) + 3) : 4 * inputs * (c.stream + 2);
    }
    count += static_cast<double>(shape.depths[stage]) * block_parameters(shape, c);
    inputs = c.stream;
  }
  return count + (2 * inputs) + (classes * (inputs + 1));
}

/// The scan's B and C do not widen from stage to stage. This is their mean, in proportion to the first stage's width.
double mean_selection(const Shape& shape) {
  double values = 0, weights = 0;
  for (std::size_t stage = 0; stage < shape.depths.size(); ++stage) {
    const double tokens = std::ldexp(static_cast<double>(shape.depths[stage]), -2 * static_cast<int>(stage));
    values += tokens * Channels(shape, stage).selection;
    weights += std::ldexp(tokens, static_cast<int>(stage));
  }
  return values / weights;
}

}  // namespace

Footprint footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  const Shape shape(model);
  const Channels c(shape, 0);
  const double parameters = count_all_parameters(shape, static_cast<double>(model.classes.value_or(kDefaultClasses)));
  const auto value = static_cast<double>(c10::elementSize(precision));
  // Emulated bf16 holds the widest operand or result of a product in fp32 too.
  const double widened =
      precision == at::kBFloat16 && ops::emulates_bf16(device) ? kFp32 * std::max(c.mlp, c.projected) : 0;

  const double scan_states = device.is_cpu() && c.state <= 4 ? c.state * c.scan : 0;
  // The CPU's kernel takes 16-bit inputs, and gives their gradients, in fp32.
  const double scan_copies = value < kFp32 ? ((2 * kFp32) - value) * (c.scan + c.selection) : 0;
  // A GPU's kernel has states and partial sums for each of the directions that it scans at once.
  const double directions = std::clamp(16 / c.state, 1.0, 4.0);
  const double scan_sums = c.scan * (kFp32 + (directions * ((6 * c.state) + c.dt_rank + 2) / 8));
  const double scan_scratch = device.is_cpu() ? scan_copies : scan_sums;
  const double kept_by_mlp = value * (c.mlp + c.mlp_stream);
  const double kept = (kFp32 * (c.stream + c.scan)) + (value * (c.projected + mean_selection(shape) + c.stream)) +
                      scan_states + kept_by_mlp;
  const double added_before_scan = value * (c.stream + ((shape.conv_size > 0 ? 2 : 1) * c.scan));
  const double added = added_before_scan + (value * c.scan) + (kFp32 * c.mlp_stream) + kept_by_mlp;
  const double in_last_product = added + (value * (c.stream + std::max(c.mlp, c.scan))) + widened;
  const double in_scan = added_before_scan + (value * (c.projected + c.selection)) + scan_scratch - kept_by_mlp;

  // Each stage keeps the result of the product that begins it, and its own last output. Backward has freed those of
  // the later stages.
  const double kept_by_stage = (value + kFp32) * c.stream;
  const double kept_by_later_stages = kept_by_stage * (1 - std::ldexp(2, -static_cast<int>(shape.depths.size())));
  const double inner_stem = shape.stem.size() > 1 ? std::pow(shape.stem.back().stride, 2) * c.stream / 2 : 0;
  const double stem_windows = area_of(shape.stem.back()) * (shape.stem.size() > 1 ? c.stream / 2 : 3);
  const double in_stem = value * ((3 * inner_stem) + stem_windows + c.stream);
  const double in_block = (kFp32 * (c.stream + c.mlp_stream)) + (2 * value * ((2 * c.stream) + c.mlp)) + widened;
  const double in_ss2d =
      (kFp32 * (c.stream + c.scan)) + (value * ((2 * c.stream) + c.projected + (2 * c.scan) + c.selection));
  return {.parameters = parameters,
          .casts = value < kFp32 ? parameters * value : 0,
          .tokens = static_cast<double>(shape.first_grid(model.image_size).tokens()),
          .layers = static_cast<double>(shape.first_layer(shape.depths.size())),
          .kept_by_layer = kept,
          .kept_by_recomputed_layer = kFp32 * c.stream,
          .kept_outside_layers = (value * inner_stem) + kept_by_stage + kept_by_later_stages,
          .in_backward = (kFp32 * c.stream) + std::max(in_last_product, in_scan) - kept_by_later_stages,
          .in_inference = std::max({in_stem, in_block, in_ss2d + widened}),
          .added_by_keeping = added};
}

}  // namespace keel::models::vmamba

#include "models/vmamba_shape.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <ranges>

#include "core/text.h"
#include "models/registry.h"

namespace keel::models::vmamba {
namespace {

/// As the published models do: two blocks in each of up to four stages, and the rest in the third or the last.
std::vector<std::int64_t> spread_blocks(std::int64_t depth) {
  const std::int64_t stages = std::clamp<std::int64_t>(depth / 2, 1, 4);
  std::vector<std::int64_t> depths(stages, 2);
  depths[std::min<std::int64_t>(stages - 1, 2)] += depth - (2 * stages);
  return depths;
}

/// The stride of VMamba's v2 is the square of half the patch size, which is the patch size only for 4.
std::vector<ops::Window> stem_windows(const std::string& kind, std::int64_t patch) {
  if (kind == "v1" || (kind == "auto" && patch != 4)) return {{.size = patch, .stride = patch}};
  const ops::Window half{.size = (patch / 2) + 1, .stride = patch / 2, .padding = 1};
  return {half, half};
}

std::optional<ops::Window> downsample_window(const std::string& kind) {
  if (kind == "v1") return std::nullopt;
  return kind == "v2" ? ops::Window{.size = 2, .stride = 2} : ops::Window{.size = 3, .stride = 2, .padding = 1};
}

}  // namespace

std::vector<Option> options() {
  using Integer = std::int64_t;
  const Rule activations{.one_of = {"silu", "gelu", "relu", "sigmoid"}};
  return {
      {"depths",
       std::vector<Integer>(),
       "Layers in each stage, each twice as wide as the one before; if empty, model.depth is spread over up to four",
       {.min = 1, .max = 1024}},
      {"state_size", Integer{1}, "Numbers in the scan's state for each channel", {.min = 1, .max = 256}},
      {"ssm_ratio", 1.0, "Channels of the scan over the stage's width", {.above = 0, .max = 64}},
      {"dt_rank",
       Integer{0},
       "Rank of the step size's projection; 0 is a 16th of the stage's width",
       {.min = 0, .max = 4096}},
      {"ssm_gate", false, "Gate the scan's result, as the vanilla family does", {}},
      {"ssm_conv",
       Integer{3},
       "Side of the depthwise convolution before the scan; 0 or 1 removes it",
       {.min = 0, .max = 31}},
      {"ssm_conv_bias", false, "That convolution has a bias", {}},
      {"ssm_activation", std::string("silu"), "The activation before the scan and in its gate", activations},
      {"ssm_init",
       std::string("v0"),
       "Initial decays and step sizes: Mamba's, or one of VMamba's two experiments",
       {.one_of = {"v0", "v1", "v2"}}},
      {"mlp_ratio", 4.0, "Hidden channels of the MLP over the stage's width; 0 removes the MLP", {.min = 0, .max = 64}},
      {"mlp_activation", std::string("gelu"), "The activation in the MLP", activations},
      {"stem",
       std::string("auto"),
       "v1 is one convolution, and v2 two that overlap; auto is v2 for patches of 4",
       {.one_of = {"auto", "v1", "v2"}}},
      {"downsample",
       std::string("v3"),
       "Between stages: v1 merges patches, v2 and v3 are convolutions of side 2 and 3",
       {.one_of = {"v1", "v2", "v3"}}},
      {"patch_norm", true, "A norm follows each convolution of the stem", {}}};
}

Shape::Shape(const ModelSettings& model)
    : width(model.width),
      depths(model.option<std::vector<std::int64_t>>("depths")),
      state_size(model.option<std::int64_t>("state_size")),
      dt_rank(model.option<std::int64_t>("dt_rank")),
      ssm_ratio(model.option<double>("ssm_ratio")),
      mlp_ratio(model.option<double>("mlp_ratio")),
      is_gated(model.option<bool>("ssm_gate")),
      has_conv_bias(model.option<bool>("ssm_conv_bias")),
      has_patch_norm(model.option<bool>("patch_norm")),
      conv_size(model.option<std::int64_t>("ssm_conv")),
      ssm_activation(model.option<std::string>("ssm_activation")),
      mlp_activation(model.option<std::string>("mlp_activation")),
      ssm_init(model.option<std::string>("ssm_init")),
      stem(stem_windows(model.option<std::string>("stem"), model.patch_size)),
      downsample(downsample_window(model.option<std::string>("downsample"))) {
  if (depths.empty()) depths = spread_blocks(model.depth);
  if (conv_size < 2) conv_size = 0;
}

Shape::Widths Shape::widths(std::size_t stage) const {
  const std::int64_t stream = width << stage;
  const auto times = [&](double ratio) { return static_cast<std::int64_t>(ratio * static_cast<double>(stream)); };
  return {.stream = stream,
          .scan = times(ssm_ratio),
          .dt_rank = dt_rank > 0 ? dt_rank : (stream + 15) / 16,
          .mlp = times(mlp_ratio)};
}

std::vector<Stage> Shape::stages() const {
  std::int64_t stride = 1;
  for (const ops::Window& window : stem) stride *= window.stride;
  std::vector<Stage> all(depths.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = {depths[i], widths(i).stream, stride << i};
  return all;
}

std::int64_t Shape::first_layer(std::size_t stage) const {
  return std::accumulate(depths.begin(), depths.begin() + static_cast<std::ptrdiff_t>(stage), std::int64_t{0});
}

Grid Shape::first_grid(ImageSize size) const {
  Grid grid{.rows = size.height, .columns = size.width};
  for (const ops::Window& window : stem) {
    grid = {.rows = window.places(grid.rows), .columns = window.places(grid.columns)};
  }
  return grid;
}

std::optional<SettingProblem> Shape::check_size(ImageSize size) const {
  std::int64_t least = 1;
  for (std::size_t stage = 1; downsample && stage < depths.size(); ++stage) least = downsample->least_side(least);
  for (const ops::Window& window : stem | std::views::reverse) least = window.least_side(least);
  if (std::min(size.height, size.width) >= least) return std::nullopt;
  return SettingProblem{
      .key = "model.image_size",
      .cause = fmt::format("is {} x {}, which is too small for vmamba's {}: each side needs at least {} pixels.",
                           size.height, size.width, count_of(std::ssize(depths), "stage"), least),
      .fix = fmt::format("Use model.image_size={} or more, or a smaller model.patch_size.", least)};
}

std::optional<SettingProblem> check(const ModelSettings& model) {
  constexpr std::size_t kMostStages = 8;
  if (auto problem = check_unread_keys(model)) return problem;
  const Shape shape(model);
  if (shape.depths.size() > kMostStages) {
    return SettingProblem{"model.depths", fmt::format("lists {} stages.", shape.depths.size()),
                          fmt::format("List at most {}: each stage doubles the width.", kMostStages)};
  }
  if (shape.stem.size() > 1 && std::min(model.patch_size, model.width) < 2) {
    return SettingProblem{model.width < 2 ? "model.width" : "model.patch_size", "is 1, which the v2 stem cannot halve.",
                          "Raise it, or use model.stem=v1."};
  }
  if (shape.conv_size % 2 == 0 && shape.conv_size > 0) {
    return SettingProblem{"model.ssm_conv", fmt::format("is {}, so the convolution has no centre.", shape.conv_size),
                          "Use an odd number, such as model.ssm_conv=3."};
  }
  const Shape::Widths first = shape.widths(0);
  if (first.scan == 0 || (first.mlp == 0 && shape.mlp_ratio > 0)) {
    return SettingProblem{first.scan == 0 ? "model.ssm_ratio" : "model.mlp_ratio",
                          fmt::format("leaves no channel at a width of {}.", model.width), "Raise it, or model.width."};
  }
  return shape.check_size(model.image_size);
}

// A downsampling belongs to the layer that reads it.
std::int64_t layer_of(const ModelSettings& model, const std::string& parameter) {
  if (parameter.starts_with("patch_embed.")) return kStemLayer;
  const std::vector<std::string> parts = split(parameter, '.');
  const auto number = [&](std::size_t part) {
    std::size_t value = 0;
    std::from_chars(parts[part].data(), parts[part].data() + parts[part].size(), value);
    return value;
  };
  const Shape shape(model);
  if (parts.size() < 4 || parts[0] != "layers" || number(1) >= shape.depths.size()) return kHeadLayer;
  if (parts[2] == "downsample") return shape.first_layer(number(1) + 1);
  return shape.first_layer(number(1)) + static_cast<std::int64_t>(number(3));
}

}  // namespace keel::models::vmamba

// VMamba's settings, and the sizes that follow from them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "keel/backbone.h"
#include "keel/grid.h"
#include "ops/linear/convolution.h"

namespace keel::models::vmamba {

/// The scan orders: by rows and by columns, each in both directions.
inline constexpr std::int64_t kDirections = 4;

std::vector<Option> options();

struct Shape {
  /// The channels in the blocks of one stage.
  struct Widths {
    std::int64_t stream, scan, dt_rank;
    /// 0 if the blocks have no MLP.
    std::int64_t mlp;
  };

  explicit Shape(const ModelSettings& model);

  [[nodiscard]] Widths widths(std::size_t stage) const;
  [[nodiscard]] std::vector<Stage> stages() const;
  /// The index of the stage's first block among the blocks of all stages.
  [[nodiscard]] std::int64_t first_layer(std::size_t stage) const;
  /// The tokens that the stem makes of an image.
  [[nodiscard]] Grid first_grid(ImageSize size) const;
  /// Finds an image that leaves the last stage no token.
  [[nodiscard]] std::optional<SettingProblem> check_size(ImageSize size) const;

  std::int64_t width;
  std::vector<std::int64_t> depths;
  std::int64_t state_size, dt_rank;
  double ssm_ratio, mlp_ratio;
  bool is_gated, has_conv_bias, has_patch_norm;
  /// The side of the depthwise convolution, or 0 for none.
  std::int64_t conv_size;
  std::string ssm_activation, mlp_activation, ssm_init;
  /// The stem's one or two convolutions.
  std::vector<ops::Window> stem;
  /// The convolution between two stages. Without one, patches are merged.
  std::optional<ops::Window> downsample;
};

std::optional<SettingProblem> check(const ModelSettings& model);
std::int64_t layer_of(const ModelSettings& model, const std::string& parameter);

}  // namespace keel::models::vmamba

// The layers of any backbone: their widths and strides, their learning rates, and what they keep for backward.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/config.h"
#include "keel/backbone.h"
#include "ops/recompute.h"

namespace keel::models {

/// Code that serves every architecture asks this, and does not read model.depth, model.width or model.patch_size.
struct Stages {
  /// Requires settings that pass `check`.
  explicit Stages(const ModelSettings& settings);

  /// The number of layers in all stages.
  [[nodiscard]] std::int64_t depth() const;
  /// The width and the stride of the last stage, whose tokens the head reads.
  [[nodiscard]] std::int64_t width() const { return all.back().width; }
  [[nodiscard]] std::int64_t stride() const { return all.back().stride; }
  /// "width 192, depth 12", or "width 96/192, depth 2/4" for two stages.
  [[nodiscard]] std::string text() const;

  std::vector<Stage> all;
};

/// Throws InputError if the command line sets model.depth, model.width or model.patch_size and the backbone's stages
/// ignore that key. If a file sets it, this only warns. Requires settings that pass `check`.
void refuse_unused_sizes(const config::Config& config);

/// The factor on the parameter's learning rate under optimizer.layer_decay.
double rate_scale_of(const std::string& parameter, const Settings& settings);

/// What that layer keeps for backward: `usual`, unless the model has been told to recompute it or to keep it all.
inline ops::Keep kept_by(const Backbone& model, std::int64_t layer, std::int64_t depth, ops::Keep usual) {
  if (layer < model.recomputed_layers()) return ops::Keep::kNothing;
  return depth - layer <= model.keeping_layers() ? ops::Keep::kEverything : usual;
}

}  // namespace keel::models

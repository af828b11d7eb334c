// Reading an architecture's sizes off the keys and shapes of bare weights.
#pragma once

#include <optional>
#include <string>

#include "keel/backbone.h"

namespace keel::models {

/// The keys under which an architecture keeps the parts that all have.
struct Layout {
  /// [C, 3, P, P]
  std::string patch_weight;
  /// What comes before a layer's number.
  std::string layers;
  /// [K, C]
  std::string head_weight;
  /// Rows of `pos_embed` that belong to no patch.
  std::int64_t extra_tokens = 0;
};

/// Image size, patch size, width, depth and classes. Empty if the tensors do not have this layout.
std::optional<Architecture::Inferred> infer_sizes(const NamedTensors& tensors, const Layout& layout);

}  // namespace keel::models

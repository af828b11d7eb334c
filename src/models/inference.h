// Reads an architecture's sizes off the keys and shapes of bare weights.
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

/// Returns 0 if there is no such tensor, or it has no such dimension.
std::int64_t size_of(const NamedTensors& tensors, const std::string& key, std::int64_t dimension);

bool has_prefix(const NamedTensors& tensors, const std::string& prefix);
bool is_square(std::int64_t number);

/// The size in pixels of the squarest grid of that many patches, which are at least one. It is no higher than wide.
ImageSize squarest_size(std::int64_t patches, std::int64_t patch_size);

/// Reads the image size, patch size, width, depth and classes. Empty if the tensors do not have this layout.
std::optional<Architecture::Inferred> infer_sizes(const NamedTensors& tensors, const Layout& layout);

}  // namespace keel::models

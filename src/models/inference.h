// Reads an architecture's sizes off the keys and shapes of bare weights.
#pragma once

#include <optional>
#include <string>

#include "keel/backbone.h"

namespace keel::models {

/// Returns 0 if there is no such tensor, or it has no such dimension.
std::int64_t size_of(const NamedTensors& tensors, const std::string& key, std::int64_t dimension);

bool has_prefix(const NamedTensors& tensors, const std::string& prefix);
bool is_square(std::int64_t number);

/// The size in pixels of the squarest grid of that many patches, which are at least one. It is no higher than wide.
ImageSize squarest_size(std::int64_t patches, std::int64_t patch_size);

/// Reads the patch size, width, depth and classes, or nothing if the tensors have another layout.
/// `patch_weight` names a [C, 3, P, P] and `head_weight` a [K, C]. `layers` is what comes before a layer's number.
std::optional<Architecture::Inferred> infer_layers(const NamedTensors& tensors, const std::string& patch_weight,
                                                   const std::string& layers, const std::string& head_weight);

/// Also reads the image size. `extra_tokens` counts the rows of `pos_embed` that belong to no patch.
std::optional<Architecture::Inferred> infer_sizes(const NamedTensors& tensors, const std::string& patch_weight,
                                                  const std::string& layers, const std::string& head_weight,
                                                  std::int64_t extra_tokens = 0);

}  // namespace keel::models

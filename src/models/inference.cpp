#include "models/inference.h"

#include <spdlog/fmt/fmt.h>

#include <cmath>

namespace keel::models {
namespace {

bool has_values(const NamedTensors& tensors, const std::string& key, std::int64_t dimensions) {
  return tensors.contains(key) && tensors.at(key).dim() == dimensions && tensors.at(key).numel() > 0;
}

}  // namespace

std::int64_t size_of(const NamedTensors& tensors, const std::string& key, std::int64_t dimension) {
  const auto found = tensors.find(key);
  return found != tensors.end() && dimension < found->second.dim() ? found->second.size(dimension) : 0;
}

bool has_prefix(const NamedTensors& tensors, const std::string& prefix) {
  const auto found = tensors.lower_bound(prefix);
  return found != tensors.end() && found->first.starts_with(prefix);
}

bool is_square(std::int64_t number) {
  const std::int64_t root = number > 0 ? std::llround(std::sqrt(number)) : 0;
  return root > 0 && number % root == 0 && number / root == root;
}

ImageSize squarest_size(std::int64_t patches, std::int64_t patch_size) {
  auto rows = static_cast<std::int64_t>(std::sqrt(patches));
  while (patches % rows != 0) --rows;
  return {.height = rows * patch_size, .width = patches / rows * patch_size};
}

std::optional<Architecture::Inferred> infer_layers(const NamedTensors& tensors, const std::string& patch_weight,
                                                   const std::string& layers, const std::string& head_weight) {
  if (!has_values(tensors, patch_weight, 4)) return std::nullopt;
  Architecture::Inferred inferred;
  ModelSettings& model = inferred.model;
  model.width = size_of(tensors, patch_weight, 0);
  model.patch_size = size_of(tensors, patch_weight, 2);
  model.depth = 0;
  while (has_prefix(tensors, fmt::format("{}{}.", layers, model.depth))) ++model.depth;
  if (tensors.contains(head_weight) && tensors.at(head_weight).dim() == 2) {
    model.classes = size_of(tensors, head_weight, 0);
  }
  return inferred;
}

std::optional<Architecture::Inferred> infer_sizes(const NamedTensors& tensors, const std::string& patch_weight,
                                                  const std::string& layers, const std::string& head_weight,
                                                  std::int64_t extra_tokens) {
  const std::int64_t tokens = size_of(tensors, "pos_embed", 1) - extra_tokens;
  auto inferred = infer_layers(tensors, patch_weight, layers, head_weight);
  if (!inferred || !has_values(tensors, "pos_embed", 3) || tokens < 1) return std::nullopt;
  ModelSettings& model = inferred->model;
  model.image_size = squarest_size(tokens, model.patch_size);
  const std::int64_t rows = model.image_size.height / model.patch_size;
  if (rows * rows != tokens) {
    inferred->assumptions.push_back(fmt::format("a grid of {} x {} patches (model.image_size)", rows, tokens / rows));
  }
  return inferred;
}

}  // namespace keel::models

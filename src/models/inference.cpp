#include "models/inference.h"

#include <spdlog/fmt/fmt.h>

#include <cmath>

namespace keel::models {
namespace {

const at::Tensor* find(const NamedTensors& tensors, const std::string& key, std::int64_t dimensions) {
  const auto found = tensors.find(key);
  return found != tensors.end() && found->second.dim() == dimensions ? &found->second : nullptr;
}

bool has_prefix(const NamedTensors& tensors, const std::string& prefix) {
  const auto found = tensors.lower_bound(prefix);
  return found != tensors.end() && found->first.starts_with(prefix);
}

}  // namespace

std::optional<Architecture::Inferred> infer_sizes(const NamedTensors& tensors, const Layout& layout) {
  const at::Tensor* patch = find(tensors, layout.patch_weight, 4);
  const at::Tensor* positions = find(tensors, "pos_embed", 3);
  if (patch == nullptr || positions == nullptr || patch->numel() == 0 || positions->numel() == 0) return std::nullopt;
  const std::int64_t tokens = positions->size(1) - layout.extra_tokens;
  if (tokens < 1) return std::nullopt;

  Architecture::Inferred inferred;
  ModelSettings& model = inferred.model;
  model.width = patch->size(0);
  model.patch_size = patch->size(2);
  model.depth = 0;
  while (has_prefix(tensors, fmt::format("{}{}.", layout.layers, model.depth))) ++model.depth;
  if (const at::Tensor* head = find(tensors, layout.head_weight, 2)) model.classes = head->size(0);

  auto rows = static_cast<std::int64_t>(std::sqrt(tokens));
  while (tokens % rows != 0) --rows;
  model.image_size = {.height = rows * model.patch_size, .width = tokens / rows * model.patch_size};
  if (rows * rows != tokens) {
    inferred.assumptions.push_back(fmt::format("a grid of {} x {} patches (model.image_size)", rows, tokens / rows));
  }
  return inferred;
}

}  // namespace keel::models

#include "models/inference.h"

#include <spdlog/fmt/fmt.h>

#include <cmath>

namespace keel::models {
namespace {

const at::Tensor* find(const NamedTensors& tensors, const std::string& key, std::int64_t dimensions) {
  const auto found = tensors.find(key);
  return found != tensors.end() && found->second.dim() == dimensions ? &found->second : nullptr;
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

  model.image_size = squarest_size(tokens, model.patch_size);
  const std::int64_t rows = model.image_size.height / model.patch_size;
  if (rows * rows != tokens) {
    inferred.assumptions.push_back(fmt::format("a grid of {} x {} patches (model.image_size)", rows, tokens / rows));
  }
  return inferred;
}

}  // namespace keel::models

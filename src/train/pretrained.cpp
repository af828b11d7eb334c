#include "train/pretrained.h"

#include <spdlog/fmt/ranges.h>

#include <utility>

#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "models/registry.h"
#include "train/tensor_sets.h"

namespace keel::train {

Pretrained::Pretrained(Weights weights) : weights_(std::move(weights)) {
  const std::string file = weights_.file.string();
  if (weights_.settings.empty()) {
    auto inferred = models::infer(weights_.tensors);
    if (!inferred) {
      throw InputError(fmt::format("the {} in {} are not those of any known backbone.",
                                   count_of(std::ssize(weights_.tensors), "tensor"), file),
                       fmt::format("Give weights of {}, under their original key names.",
                                   fmt::join(models::architecture_names(), ", ")));
    }
    assumptions_ = std::move(inferred->assumptions);
    assumptions_.emplace_back("ImageNet's preprocessing (data.*)");
    // Through text, so that inferred sizes are held to the same bounds as typed ones.
    trained_ = config::from_stored(config::to_stored({.model = inferred->model}), file);
  } else {
    trained_ = config::from_stored(weights_.settings, file);
  }
  if (const auto name = first_not_finite(weights_.tensors)) {
    throw InputError(fmt::format("the tensor {} in {} holds a NaN or an infinity.", excerpt(*name), file),
                     "Use weights from before that run diverged.");
  }
}

std::vector<std::string> Pretrained::keys() {
  std::vector<std::string> keys = config::keys_of_weights();
  std::erase(keys, "model.classes");
  return keys;
}

void Pretrained::pass_settings_to(config::Config& config) const {
  config.inherit(trained_, keys());
  if (assumptions_.empty()) return;
  log::info("{} has no settings: its keys are those of {}. Assuming, unless you set them: {}", weights_.file.string(),
            trained_.model.arch, fmt::join(assumptions_, ", "));
}

void Pretrained::load_into(Backbone& model, Head head) const {
  NamedTensors parameters = models::parameters_of(model);
  NamedTensors stored = weights_.tensors;
  if (head == Head::kKeepNew) {
    const auto is_head = [&](const auto& item) { return item.first.starts_with(model.head_prefix()); };
    std::erase_if(parameters, is_head);
    std::erase_if(stored, is_head);
  }
  const ImageSize size = trained_.model.image_size;
  std::vector<std::string> resized;
  for (auto& [name, tensor] : stored) {
    const auto own = parameters.find(name);
    // A grid that was only guessed must not reshuffle a table that fits as it is.
    if (own == parameters.end() || (!assumptions_.empty() && own->second.sizes() == tensor.sizes())) continue;
    const at::Tensor original = tensor.to(at::kFloat);
    tensor = model.adapt(name, original, size);
    if (!tensor.is_same(original)) resized.push_back(name);
  }
  if (const auto difference = copy_tensors(stored, parameters)) {
    throw InputError(
        fmt::format("{} does not fit the model: {}.", weights_.file.string(), *difference),
        fmt::format("It looks like a {} of width {}, depth {} and patch size {}. Leave model.* unset, or match it; "
                    "if that fails too, it is a variant that Keel does not have.",
                    trained_.model.arch, trained_.model.width, trained_.model.depth, trained_.model.patch_size));
  }
  if (!resized.empty()) {
    log::info("resized {} from the weights' {} x {} pixels to model.image_size", list_some(resized), size.height,
              size.width);
  }
}

std::optional<Pretrained> adopt_weights(config::Config& config) {
  const ModelSettings model = config.settings().model;
  if (!model.weights) return std::nullopt;
  Pretrained pretrained(read_weights(*model.weights, {.best = model.from_best, .ema = model.from_ema}));
  pretrained.pass_settings_to(config);
  return pretrained;
}

}  // namespace keel::train

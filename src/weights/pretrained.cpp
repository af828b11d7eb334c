#include "weights/pretrained.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "data/dataset/dataset.h"
#include "data/sources/names.h"
#include "models/registry.h"
#include "models/stages.h"
#include "weights/families/imagenet.h"
#include "weights/tensor_sets.h"

namespace keel::weights {
namespace {

/// Lets weights that were trained on their class token be fine-tuned on their mean patch, as MAE's are.
void move_final_norm(NamedTensors& stored, const NamedTensors& parameters) {
  for (const auto& [from, to] : {std::pair<std::string, std::string>{"norm.", "fc_norm."}, {"fc_norm.", "norm."}}) {
    if (!parameters.contains(to + "weight") || stored.contains(to + "weight") || !stored.contains(from + "weight")) {
      continue;
    }
    for (const char* part : {"weight", "bias"}) {
      if (auto node = stored.extract(from + part)) stored[to + part] = node.mapped();
    }
    log::info("the weights' {}* start the model's {}* (model.pool)", from, to);
  }
}

/// Lets SigLIP be fine-tuned on its mean patch.
void drop_unused_pooling(NamedTensors& stored, const NamedTensors& parameters) {
  if (parameters.contains("attn_pool.latent") || !stored.contains("attn_pool.latent")) return;
  std::erase_if(stored, [](const auto& item) { return item.first.starts_with("attn_pool."); });
  log::info("leaving out the weights' attention pooling (model.pool)");
}

void match_mask_token(NamedTensors& stored, NamedTensors& parameters) {
  if (!parameters.contains("mask_token")) {
    stored.erase("mask_token");
  } else if (!stored.contains("mask_token")) {
    parameters.erase("mask_token");
    log::info("the weights have no mask_token, which starts afresh");
  }
}

/// "vit of width 192, depth 12 and patch size 16"
std::string size_text(const ModelSettings& model) {
  if (models::check(model)) return model.arch;
  const models::Stages stages(model);
  return fmt::format("{} of {} and patch size {}", model.arch, stages.text(), stages.all.front().stride);
}

}  // namespace

Pretrained::Pretrained(Weights weights) : weights_(std::move(weights)) {
  const std::string file = weights_.file.string();
  trained_ = weights_.settings.empty() ? foreign_.emplace(recognise(weights_)).settings
                                       : config::from_stored(weights_.settings, file);
  if (const auto name = first_not_finite(weights_.tensors)) {
    throw InputError(fmt::format("the tensor {} in {} holds a NaN or an infinity.", excerpt(*name), file),
                     "Use weights from before that run diverged.");
  }
}

std::vector<std::string> inherited_keys() {
  std::vector<std::string> keys = config::keys_of_weights();
  std::erase(keys, "model.classes");
  return keys;
}

void Pretrained::require_known_settings(const config::Config& config, std::string_view where) const {
  if (!foreign_) return;
  const auto is_open = [&](const std::string& key) { return config.is_unchosen(key); };  // a preset cannot know them
  std::vector<std::string> causes, fixes;
  for (const MissingSetting& setting : foreign_->missing) {
    if (std::ranges::none_of(setting.keys, is_open)) continue;
    if (std::ranges::count(causes, setting.cause) == 0) causes.push_back(setting.cause);
    fixes.push_back(setting.fix);
  }
  if (causes.empty()) return;
  throw InputError(fmt::format("{} has the keys of {}, but {}.", weights_.file.string(), foreign_->family,
                               fmt::join(causes, "; and ")),
                   fmt::format("{} {}.", where, fmt::join(fixes, "; and ")));
}

void fill_settings(config::Config& config, const Settings& trained, const fs::path& file) {
  config.inherit(trained, inherited_keys());
  // Of all that a preset sets, this alone could contradict the weights without a trace in any shape.
  const ModelSettings &model = config.settings().model, &own = trained.model;
  const bool is_same_vit = model.arch == "vit" && own.arch == "vit" && model.width == own.width;
  if (!is_same_vit || model.head_size == own.head_size || !config.is_unchosen("model.head_size")) return;
  throw config.error(
      {.key = "model.head_size",
       .cause = fmt::format("is {}, but {} has heads of {}.", model.head_size, file.string(), own.head_size),
       .fix = fmt::format("Add model.head_size={}, or use the preset finetune.", own.head_size)});
}

void Pretrained::fill_settings(config::Config& config) const {
  config.inherit(trained_, inherited_keys());
  require_known_settings(config, "Add");
  // A head size that was only guessed is no reason to refuse a preset's.
  if (!is_guessed("model.head_size")) weights::fill_settings(config, trained_, weights_.file);
  log_assumptions("you set them");
}

Settings Pretrained::settings() const {
  config::Config config;
  config.inherit(trained_, inherited_keys());
  if (trained_.model.classes) config.resolve_classes(*trained_.model.classes);
  return config.settings();
}

void Pretrained::log_assumptions(std::string_view remedy) const {
  if (!foreign_) return;
  const auto sentence = [](std::string_view opening, const std::vector<std::string>& items) {
    return items.empty() ? "" : fmt::format(". {}: {}", opening, fmt::join(items, ", "));
  };
  log::info("{} is {}: its keys are those of {}{}{}", weights_.file.string(), foreign_->family, trained_.model.arch,
            sentence("The files or entries that came with it have set", foreign_->stated),
            sentence(fmt::format("Assuming, unless {}", remedy), foreign_->assumptions));
}

bool Pretrained::has_head_for(const std::vector<std::string>& names, std::optional<std::int64_t> count) const {
  if (!count || classes() != count) return false;
  const std::vector<std::string>& own = weights_.class_names;
  if (!names.empty() && std::ranges::all_of(names, data::is_wordnet_id) && could_be_imagenet(own, *count)) {
    return names == imagenet_ids();
  }
  return own.empty() || data::are_same_classes(own, names);
}

void Pretrained::load_into(Backbone& model, Head head) const {
  NamedTensors parameters = models::parameters_of(model);
  NamedTensors stored = weights_.tensors;
  if (head == Head::kKeepNew) {
    const auto is_head = [&](const auto& item) { return item.first.starts_with(model.head_prefix()); };
    std::erase_if(parameters, is_head);
    std::erase_if(stored, is_head);
    move_final_norm(stored, parameters);
    drop_unused_pooling(stored, parameters);
  }
  match_mask_token(stored, parameters);
  const ImageSize size = size_of_positions(stored, trained_.model);
  const bool is_grid_guessed = is_guessed("model.image_size");
  std::vector<std::string> resized;
  for (auto& [name, tensor] : stored) {
    const auto own = parameters.find(name);
    // A grid that was only guessed must not reshuffle a table that fits as it is.
    if (own == parameters.end() || (is_grid_guessed && own->second.sizes() == tensor.sizes())) continue;
    const at::Tensor original = tensor.to(at::kFloat);
    tensor = model.adapt(name, original, size);
    if (!tensor.is_same(original)) resized.push_back(name);
  }
  if (const auto difference = copy_tensors(stored, parameters)) {
    throw InputError(
        fmt::format("{} does not fit the model: {}.", weights_.file.string(), *difference),
        fmt::format(
            "It looks like a {}. Match that, or leave model.* unset "
            "in the config too, as the preset finetune does; if that fails, it is a variant that Keel does not have.",
            size_text(trained_.model)));
  }
  if (!resized.empty()) {
    log::info("resized {} from the weights' {} x {} pixels to the size of their input{}", list_some(resized),
              size.height, size.width,
              trained_.model.arch == "vit"
                  ? fmt::format("; their own way is model.position_resize={}", trained_.model.position_resize)
                  : "");
  }
}

std::optional<Pretrained> read_initial_weights(config::Config& config) {
  const ModelSettings model = config.settings().model;
  if (!model.weights) return std::nullopt;
  Pretrained pretrained(read_weights(*model.weights, {.best = model.from_best, .ema = model.from_ema}));
  pretrained.fill_settings(config);
  return pretrained;
}

data::Split open_for_weights(const config::Config& config, const std::vector<std::string>& class_names,
                             const std::string& trained_on) {
  const auto open = [&](const std::vector<std::string>& names) {
    return data::open_for_evaluation(config, names, trained_on);
  };
  if (!could_be_imagenet(class_names, config.settings().model.classes.value_or(0))) return open(class_names);
  try {
    return open(imagenet_ids());
  } catch (const InputError& by_id) {
    try {
      return open(class_names);
    } catch (const InputError&) {
      throw by_id;  // which names the classes that are not ImageNet's
    }
  }
}

}  // namespace keel::weights

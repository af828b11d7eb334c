#include "train/new_run.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "config/keys.h"
#include "core/json.h"
#include "optim/algorithm.h"

namespace keel::train {
namespace {

void check_weights(const config::Config& config) {
  const Settings& settings = config.settings();
  const bool freezes_noise = settings.train.freeze_backbone && settings.data.root != config::kSynthetic;
  if (settings.model.weights || settings.train.resume_from || !(settings.model.needs_weights || freezes_noise)) return;
  throw config.error({.key = settings.model.needs_weights ? "model.needs_weights" : "train.freeze_backbone",
                      .cause = "is true, and model.weights is not set, so there is nothing to fine-tune.",
                      .fix = "Add model.weights=WEIGHTS, such as hf:facebook/dinov2-small. To train from random "
                             "weights, take a preset such as vit_tiny."});
}

/// Keys that are translated from new-vrwkv's have another place, and their own account of what is unused.
bool is_typed(const config::Config& config, const std::string& key) {
  const config::Origin* origin = config.origin(key);
  return origin != nullptr && origin->place == "command line";
}

struct UnusedKeys {
  /// A section's name with its dot stands for all of its keys.
  std::vector<std::string> keys;
  bool are_unused;
  /// Follows "has no effect".
  std::string reason;
};

std::vector<UnusedKeys> unused_keys(const config::Config& config) {
  const Settings& settings = config.settings();
  const bool distils = settings.distill.teacher.has_value(), is_frozen = settings.train.freeze_backbone;
  const bool is_synthetic = settings.data.root == config::kSynthetic;
  const std::string& schedule = settings.schedule.name;
  std::vector<UnusedKeys> rules{
      {{"distill.", "probe.images_in_run"}, !distils, "without distill.teacher"},
      {{"distill.token_weight", "distill.feature_weight", "distill.patch_weight", "distill.mask_share",
        "distill.mask_ratio"},
       !config::matches_features(settings),
       "unless distill.method is features"},
      {{"train.label_smoothing"}, distils && settings.distill.label_weight == 0, "without distill.label_weight"},
      {{"probe.epochs", "probe.batch_size"}, true, "outside keel eval --linear"},
      {{"data.synthetic_images"}, !is_synthetic, "unless data.root is synthetic"},
      {{"data.holdout", "data.labels", "data.layout", "data.class_level", "data.train_split", "data.val_split",
        "data.label_column"},
       is_synthetic,
       "while data.root is synthetic"},
      {{"augment."},
       !settings.augment.enabled && !is_typed(config, "augment.enabled"),
       "unless augment.enabled is true"},
      {{"augment.color_jitter"}, settings.augment.rand_augment.has_value(), "unless augment.rand_augment is none"},
      {{"optimizer.lr"}, is_frozen && settings.optimizer.head_lr, "beside optimizer.head_lr"},
      {{"optimizer.layer_decay", "model.drop_path"}, is_frozen, "under train.freeze_backbone"},
      {{"schedule.min_lr", "schedule.warmup_prefix"}, schedule != "cosine", "unless schedule.name is cosine"},
      {{"schedule.decay_epochs"}, schedule != "step", "unless schedule.name is step"},
      {{"schedule.milestones"}, schedule != "multistep", "unless schedule.name is multistep"},
      {{"schedule.decay_rate"}, !schedule.ends_with("step"), "unless schedule.name is step or multistep"}};
  const std::vector<std::string>& used = optim::algorithms().at(settings.optimizer.name).keys;
  for (const auto& [name, algorithm] : optim::algorithms()) {
    for (const std::string& key : algorithm.keys) {
      rules.push_back({{key}, std::ranges::count(used, key) == 0, "unless optimizer.name is " + name});
    }
  }
  return rules;
}

/// To turn off what is off anyway asks for nothing.
bool turns_off(const Json& value) { return value.empty() || value == 0 || value == false || value == "auto"; }

}  // namespace

void check_new_run(const config::Config& config) {
  check_weights(config);
  const std::vector<UnusedKeys> rules = unused_keys(config);
  for (const config::Key& key : config::all_keys()) {
    if (!is_typed(config, key.name) || turns_off(key.get(config.settings()))) continue;
    for (const auto& [keys, are_unused, reason] : rules) {
      if (!are_unused || !config::is_among(key.name, keys)) continue;
      throw config.error({.key = key.name,
                          .cause = fmt::format("has no effect {}.", reason),
                          .fix = "Leave it out, or change what keeps it from being used."});
    }
  }
}

}  // namespace keel::train

#include "train/recipe.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "config/keys.h"
#include "config/stored.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "optim/algorithm.h"
#include "optim/schedule.h"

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
      {{"train.label_smoothing", "train.loss"},
       distils && settings.distill.label_weight == 0,
       "without distill.label_weight"},
      {{"train.label_smoothing"}, settings.train.loss == "bce", "unless train.loss is cross_entropy"},
      {{"train.progressive_sides"}, !settings.train.progressive, "unless train.progressive is true"},
      {{"probe.epochs", "probe.batch_size"}, true, "outside keel eval --linear"},
      {{"data.synthetic_images"}, !is_synthetic, "unless data.root is synthetic"},
      {{"data.holdout", "data.labels", "data.layout", "data.class_level", "data.train_split", "data.val_split",
        "data.image_column", "data.label_column", "data.label_separator", "data.empty_cells"},
       is_synthetic,
       "while data.root is synthetic"},
      {{"augment."},
       !settings.augment.enabled && !is_typed(config, "augment.enabled"),
       "unless augment.enabled is true"},
      {{"augment.color_jitter"},
       settings.augment.rand_augment && !settings.augment.three_augment,
       "unless augment.rand_augment is none"},
      {{"augment.rand_augment"}, settings.augment.three_augment, "unless augment.three_augment is false"},
      {{"model.even_drop_path"}, settings.model.drop_path == 0, "while model.drop_path is 0"},
      {{"optimizer.lr"}, is_frozen && settings.optimizer.head_lr, "beside optimizer.head_lr"},
      {{"optimizer.layer_decay", "model.drop_path", "model.even_drop_path"}, is_frozen, "under train.freeze_backbone"},
      {{"schedule.min_lr", "schedule.warmup_prefix"}, schedule != "cosine", "unless schedule.name is cosine"},
      {{"schedule.decay_epochs"}, schedule != "step", "unless schedule.name is step"},
      {{"schedule.milestones"}, schedule != "multistep", "unless schedule.name is multistep"},
      {{"schedule.decay_rate"}, !schedule.ends_with("step"), "unless schedule.name is step or multistep"}};
  const std::vector<std::string>& used = optim::algorithms().at(settings.optimizer.name).keys;
  std::map<std::string, std::string> readers;
  for (const auto& [name, algorithm] : optim::algorithms()) {
    for (const std::string& key : algorithm.keys) readers[key] += (readers[key].empty() ? "" : " or ") + name;
  }
  for (const auto& [key, names] : readers) {
    rules.push_back({{key}, std::ranges::count(used, key) == 0, "unless optimizer.name is " + names});
  }
  return rules;
}

/// To turn off what is off anyway asks for nothing.
bool turns_off(const Json& value) { return value.empty() || value == 0 || value == false || value == "auto"; }

/// A few images are soon learnt by heart, at the cost of what the backbone knew.
void fit_backbone_rate(config::Config& config, std::int64_t fitted, std::int64_t batch) {
  const Settings settings = config.settings();
  if (!config.is_unchosen("optimizer.lr") || settings.optimizer.lr_reference_batch) return;
  const double rate = settings.optimizer.lr * static_cast<double>(fitted) / static_cast<double>(batch);
  if (!settings.train.freeze_backbone) log::info("the backbone's rate follows the batch: optimizer.lr is {:g}", rate);
  config.replace({.optimizer = {.lr = rate}}, {"optimizer.lr"});
}

void fit_batch(config::Config& config, std::int64_t images, std::int64_t ranks) {
  constexpr std::int64_t kFewestUpdates = 4, kSmallestBatch = 8;
  const std::int64_t batch = config.settings().train.batch_size;
  const auto most = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(images / kFewestUpdates)));
  const std::int64_t fitted = std::min(std::max({most, kSmallestBatch, ranks}), images);
  if (!config.is_unchosen("train.batch_size") || batch * kFewestUpdates <= images || fitted >= batch) return;
  log::info("the preset's batch of {} is too large for {}: train.batch_size is {}", batch,
            count_of(images, "training image"), fitted);
  config.replace({.train = {.batch_size = fitted}}, {"train.batch_size"});
  if (config.settings().model.needs_weights) fit_backbone_rate(config, fitted, batch);
}

void check_epoch(const config::Config& config, std::int64_t images) {
  const std::int64_t batch = config.settings().train.batch_size;
  if (batch <= images) return;
  throw config.error({.key = "train.batch_size",
                      .cause = fmt::format("is {}, but the data has only {}, so an epoch would be empty.", batch,
                                           count_of(images, "training image")),
                      .fix = fmt::format("Use train.batch_size={} or less.", images)});
}

void fit_warmup(config::Config& config, std::int64_t images) {
  constexpr const char* kKey = "schedule.warmup_epochs";
  const Settings settings = config.settings();
  const std::int64_t per_epoch = images / settings.train.batch_size;
  const std::int64_t total = settings.train.steps.value_or(settings.train.epochs * per_epoch);
  const std::int64_t warmup = optim::Schedule(settings, per_epoch, total).warmup_updates();
  if (config.is_unchosen(kKey) ? 2 * warmup <= total : warmup <= total) return;
  const bool tries_first_rates = settings.train.steps && !config.is_unchosen("schedule.warmup_lr") &&
                                 !config.yields_to("schedule.warmup_lr", "train.steps") && !config.is_unchosen(kKey);
  if (tries_first_rates) return;
  const double tenth = static_cast<double>(total) / static_cast<double>(10 * per_epoch);
  if (!config.is_unchosen(kKey) && !config.yields_to(kKey, settings.train.steps ? "train.steps" : "train.epochs")) {
    throw config.error(
        {.key = kKey,
         .cause = fmt::format("is {:g}, or {}, but the run has {}: the run ends before warm-up does.",
                              settings.schedule.warmup_epochs, count_of(warmup, "update"), with_commas(total)),
         .fix = fmt::format("Use {}={:.3g}, a tenth of the run. To end a longer run early, use train.stop_after.", kKey,
                            tenth)});
  }
  log::info("a warm-up of {} is too long for a run of {}: {} is {:.3g}, a tenth of the run", count_of(warmup, "update"),
            with_commas(total), kKey, tenth);
  config.replace({.schedule = {.warmup_epochs = tenth}}, {kKey});
}

void fit_final_rate(config::Config& config) {
  constexpr const char* kKey = "schedule.min_lr";
  const Settings settings = config.settings();
  const double peak = optim::peak_rate(settings), last = settings.schedule.min_lr;
  if (settings.schedule.name != "cosine" || last <= peak) return;
  if (!config.is_unchosen(kKey) && !config.yields_to(kKey, "optimizer.lr")) {
    throw config.error({.key = kKey,
                        .cause = fmt::format("is {:g}, above the peak of {:g}, so the rate would rise.", last, peak),
                        .fix = "Lower it, or raise optimizer.lr."});
  }
  log::info("a final rate of {:g} is above the peak: {} is {:g}, a hundredth of the peak", last, kKey, peak / 100);
  config.replace({.schedule = {.min_lr = peak / 100}}, {kKey});
}

/// So that a short run has a curve too.
void fit_logging(config::Config& config, std::int64_t images) {
  constexpr std::int64_t kFewestRows = 20;
  const TrainSettings train = config.settings().train;
  const std::int64_t total = train.steps.value_or(train.epochs * (images / train.batch_size));
  const std::int64_t every = std::clamp<std::int64_t>(total / kFewestRows, 1, train.log_every);
  if (config.is_unchosen("train.log_every")) config.replace({.train = {.log_every = every}}, {"train.log_every"});
}

/// By preset, the values that stored runs have where the preset now has others.
std::map<std::string, std::vector<std::string>> earlier_recipes() {
  const auto with_adamw = [](std::vector<std::string> values) {
    values.insert(values.end(), {"optimizer.name=adamw", "optimizer.betas=0.9,0.999", "optimizer.eps=1e-8",
                                 "optimizer.nesterov=false"});
    return values;
  };
  return {
      {"distill_laptop", with_adamw({"optimizer.lr=3e-3"})},
      {"finetune", {"model.needs_weights=false", "model.drop_path=0.1", "optimizer.lr=3e-4", "optimizer.head_lr=null"}},
      {"quickstart", with_adamw({"optimizer.lr=2e-3", "train.batch_size=128"})}};
}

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

void keep_earlier_recipe(config::Config& config, const Settings& resumed) {
  for (const auto& [preset, values] : earlier_recipes()) {
    const auto is_from_preset = [&, name = preset](const std::string& key) {
      const config::Origin* origin = config.origin(key);
      return origin != nullptr && config.is_unchosen(key) && origin->place.starts_with(name + ":");
    };
    std::vector<std::string> keys;
    for (const std::string& value : values) keys.push_back(value.substr(0, value.find('=')));
    std::erase_if(keys, [&](const std::string& key) { return config.origin(key) != nullptr && !is_from_preset(key); });
    if (std::ranges::none_of(keys, is_from_preset)) continue;
    const Settings earlier = config::Config({}, values).settings();
    if (config::changes_to_result(earlier, resumed, keys).empty()) config.replace(resumed, keys);
  }
}

void fit_recipe(config::Config& config, std::int64_t images, std::int64_t ranks,
                const std::optional<Settings>& resumed) {
  const auto is_open = [&](const auto& value_in) {
    if (config.settings().train.resume_from) return false;  // another program's schedule goes on as it was
    return !resumed || value_in(*resumed) != value_in(config.settings());
  };
  if (is_open([](const Settings& any) { return any.train.batch_size; })) fit_batch(config, images, ranks);
  check_epoch(config, images);
  if (is_open([](const Settings& any) { return any.schedule.warmup_epochs; })) fit_warmup(config, images);
  const auto rates_of = [](const Settings& any) { return std::pair(any.schedule.min_lr, optim::peak_rate(any)); };
  if (is_open(rates_of)) fit_final_rate(config);
  fit_logging(config, images);
}

}  // namespace keel::train

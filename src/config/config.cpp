#include "config/config.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "config/keys.h"
#include "config/rand_augment.h"
#include "config/stored.h"
#include "core/files.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"

namespace keel::config {
namespace {

Origin::Kind precedence_of(const Origin* origin) { return origin != nullptr ? origin->kind : Origin::Kind::kPreset; }
std::string place_of(const Origin* origin) { return origin != nullptr ? origin->place + ": " : ""; }

std::vector<std::string> keys_with_defaults_by_optimizer() {
  return {"optimizer.betas", "optimizer.eps", "optimizer.momentum"};
}

/// The defaults in keel/settings.h are AdamW's and SGD's. Those of the others are timm's.
Settings defaults_of_optimizer(const std::string& name) {
  if (name == "muon") return {.optimizer = {.betas = {0.9, 0.95}, .eps = 1e-7, .momentum = 0.95}};
  return name == "lamb" ? Settings{.optimizer = {.eps = 1e-6}} : Settings();
}

void take_optimizer_defaults(Config& config) {
  config.inherit(defaults_of_optimizer(config.settings().optimizer.name), keys_with_defaults_by_optimizer());
}

/// Call before an optimiser is named anew. A run's config.yaml spells out the defaults of its own, which must not pass
/// to another.
void drop_optimizer_defaults(Assignments& assignments) {
  if (!assignments.contains("optimizer.name")) return;
  Settings given;
  for (const auto& [key, assignment] : assignments) set_key(given, key, assignment.value);
  for (const std::string& key : keys_with_defaults_by_optimizer()) {
    if (changes_to_result(defaults_of_optimizer(given.optimizer.name), given, {key}).empty()) assignments.erase(key);
  }
}

/// Splits "vit_small,fast" at its commas, but not at those in the name of a file.
std::vector<std::string> configs_in(std::string list) {
  std::vector<std::string> configs;
  for (std::size_t comma = 0; (comma = list.rfind(',')) != std::string::npos; list.resize(comma)) {
    if (path_exists(resolve_path(list, {}))) break;
    configs.insert(configs.begin(), list.substr(comma + 1));
  }
  configs.insert(configs.begin(), list);
  return configs;
}

}  // namespace

Config::Config(const std::optional<std::string>& file_or_preset, const std::vector<std::string>& overrides,
               const Assignments& more) {
  const std::vector<std::string> configs = file_or_preset ? configs_in(*file_or_preset) : std::vector<std::string>();
  std::string name;
  for (const std::string& config : configs) {
    const Assignments later = read_config(config);
    if (later.contains("optimizer.name")) drop_optimizer_defaults(assignments_);
    for (const auto& [key, assignment] : later) assignments_[key] = assignment;
    name += (name.empty() ? "" : "-") + fs::path(config).stem().string();
  }
  for (const auto& [key, assignment] : more) assign(assignments_, key, assignment);
  const auto names_optimizer = [](const std::string& text) { return text.starts_with("optimizer.name="); };
  if (std::ranges::any_of(overrides, names_optimizer)) drop_optimizer_defaults(assignments_);
  for (const std::string& text : overrides) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos) {
      throw InputError(fmt::format("{} is not of the form KEY=VALUE.", excerpt(text)),
                       "Write an override with no spaces around the sign, as in train.epochs=10.");
    }
    assign(assignments_, text.substr(0, equals),
           {.value = {.items = {text.substr(equals + 1)}}, .origin = {.place = "command line"}});
  }
  for (const auto& [key, assignment] : assignments_) set_key(settings_, key, assignment.value);
  take_optimizer_defaults(*this);
  // With a frozen backbone, a rate that the user gives can only be meant for the head.
  if (settings_.train.freeze_backbone && yields_to("optimizer.head_lr", "optimizer.lr")) {
    assignments_.erase("optimizer.head_lr");
    settings_.optimizer.head_lr.reset();
  }

  if (configs.empty()) name = kDefaultPreset;
  settings_.output = resolve_path(settings_.output.value_or("runs" / fs::path(name)).string(), {});
  if (!configs.empty()) follow_run(configs.front());
  check_combinations();
}

nlohmann::json Config::freeze() const {
  nlohmann::json frozen{{"output", settings_.output.value_or("").string()}, {"assignments", nlohmann::json::object()}};
  for (const auto& [key, assignment] : assignments_) {
    const auto& [value, origin] = assignment;
    frozen["assignments"][key] = {value.items, value.is_list, value.folder.string(), origin.kind, origin.place};
  }
  return frozen;
}

Config Config::thaw(const nlohmann::json& frozen) {
  Config config;
  for (const auto& [key, fields] : frozen.at("assignments").items()) {
    const RawValue value{.items = fields.at(0), .is_list = fields.at(1), .folder = fields.at(2).get<std::string>()};
    config.assignments_[key] = {.value = value, .origin = {.kind = fields.at(3), .place = fields.at(4)}};
    set_key(config.settings_, key, value);
  }
  take_optimizer_defaults(config);
  config.settings_.output = frozen.at("output").get<std::string>();
  return config;
}

void Config::follow_run(const std::string& file) {
  const fs::path path = resolve_path(file, {});
  const fs::path folder = path.parent_path();
  const Origin* given = origin("output");
  if (given == nullptr || given->kind != Origin::Kind::kFile) return;
  if (path.filename() != kRunConfig || !is_folder(folder / kRunCheckpoints)) return;
  std::error_code ignored;
  const fs::path stated = settings_.output.value_or("");
  if (fs::equivalent(stated, folder, ignored)) return;
  log::info("{} lies in a run folder, so that is its output, and not {}", path.string(), stated.string());
  settings_.output = folder;
}

const Origin* Config::origin(const std::string& key) const {
  const auto found = assignments_.find(key);
  return found == assignments_.end() ? nullptr : &found->second.origin;
}

bool Config::is_unchosen(const std::string& key) const { return precedence_of(origin(key)) == Origin::Kind::kPreset; }

bool Config::yields_to(const std::string& key, const std::string& other) const {
  return precedence_of(origin(key)) < precedence_of(origin(other));
}

void Config::replace(const Settings& other, const std::vector<std::string>& keys) {
  settings_ = from_stored(to_stored(other, keys), "the weights", settings_);
}

void Config::inherit(const Settings& other, const std::vector<std::string>& keys) {
  std::vector<std::string> open = keys;
  std::erase_if(open, [&](const std::string& key) { return origin(key) != nullptr; });
  replace(other, open);
}

InputError Config::error(const SettingProblem& problem) const {
  return {fmt::format("{}{} {}", place_of(origin(problem.key)), problem.key, problem.cause), problem.fix};
}

void Config::check_combinations() const {
  if (const ModelSettings& model = settings_.model; (model.from_best || model.from_ema) && !model.weights) {
    throw error({.key = model.from_best ? "model.from_best" : "model.from_ema",
                 .cause = fmt::format("({}) chooses among the weights of model.weights, which is not set.",
                                      model.from_best ? "--best" : "--ema"),
                 .fix = "Add model.weights=RUN, or leave it out."});
  }
  for (const auto& [is_set, key, effect] :
       {std::tuple{settings_.train.freeze_backbone, "train.freeze_backbone", "leaves only a head to train"},
        {settings_.distill.temperature.has_value(), "distill.temperature", "softens logits"},
        {settings_.distill.label_weight > 0, "distill.label_weight", "needs a student with a head"}}) {
    if (!is_set || !matches_features(settings_)) continue;
    throw error({.key = key,
                 .cause = fmt::format("{}, and distill.method is features.", effect),
                 .fix = "Leave it out, or use distill.method=logits."});
  }
  for (const auto& [key, range] : {std::pair{"augment.crop_area", settings_.augment.crop_area},
                                   std::pair{"distill.mask_ratio", settings_.distill.mask_ratio},
                                   std::pair{"augment.crop_aspect", settings_.augment.crop_aspect}}) {
    if (range[0] <= range[1]) continue;
    throw error({.key = key,
                 .cause = fmt::format("runs backwards, from {} to {}.", range[0], range[1]),
                 .fix = "Give the smaller number first."});
  }
  const auto require_rising = [&](const char* key, const std::vector<double>& pair, const char* what, const char* fix) {
    if (pair.empty() || (pair.size() == 2 && pair[0] < pair[1])) return;
    throw error({.key = key, .cause = fmt::format("is not two rising {}.", what), .fix = fix});
  };
  require_rising("augment.cutmix_sides", settings_.augment.cutmix_sides, "shares",
                 "Give the least and the greatest, as in augment.cutmix_sides=0.2,0.8, or [] for none.");
  require_rising("data.levels", settings_.data.levels, "values",
                 "Give those of black and of white, as in data.levels=0,4095, or [] to have them measured.");
  rand_augment_of(settings_.augment, place_of(origin("augment.rand_augment")));
  if (settings_.schedule.name == "multistep" && settings_.schedule.milestones.empty()) {
    throw error({.key = "schedule.name",
                 .cause = "is multistep, but schedule.milestones is empty.",
                 .fix = "List the epochs at which the rate drops, as in schedule.milestones=30,60."});
  }
}

}  // namespace keel::config

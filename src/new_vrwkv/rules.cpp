#include "new_vrwkv/rules.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <vector>

#include "core/log.h"
#include "core/text.h"
#include "new_vrwkv/keys.h"

namespace keel::new_vrwkv {
namespace {

using config::Assignments;

constexpr const char* kDropPath = "MODEL.DROP_PATH_RATE";

/// Their VRWKV7 takes a rate, and never applies it.
bool ignores_drop_path(const Given& given) { return lowercase(given.text("MODEL.TYPE")) == "vrwkv7"; }

void translate_model(const Given& given, Assignments& native) {
  if (given.has("MODEL.TYPE")) {
    const std::string type = lowercase(given.text("MODEL.TYPE"));
    if (type != "vrwkv6" && type != "vrwkv7") {
      throw given.error("MODEL.TYPE",
                        "Of new-vrwkv's models, Keel has vrwkv6 and vrwkv7. Set one, as in --opts "
                        "MODEL.TYPE vrwkv7.");
    }
    native["model.arch"] = given.copy("MODEL.TYPE");
    if (ignores_drop_path(given)) native["model.drop_path"] = given.derive("MODEL.TYPE", "0");
  }
  if (const char* key = "MODEL.VSSM.DEPTHS"; given.has(key)) {
    const std::vector<std::string> entries = config::list_items(given.copy(key).value);
    const bool is_list = given.copy(key).value.is_list || given.text(key).find_first_of("[(,") != std::string::npos;
    if (!is_list) throw given.error(key, "Give a list with an entry for each layer, or use model.depth.");
    native["model.depth"] = given.derive(key, std::to_string(entries.size()));
  }
  if (given.count("MODEL.VSSM.IN_CHANS").value_or(3) != 3) {
    throw given.error("MODEL.VSSM.IN_CHANS", "Use 3: every image is read as RGB.");
  }
}

void translate_data(const Given& given, Assignments& native) {
  if (const char* key = "DATA.DATASET"; given.has(key)) {
    const std::string name = lowercase(given.text(key));
    if (name != "imagenet" && name != "imagenet22k") throw given.error(key, "Give imagenet or imagenet22K.");
    native["model.classes"] = given.derive(key, name == "imagenet" ? "1000" : "21841");
  }
  if (const char* key = "TEST.CROP"; given.truth(key) == false) {
    native["data.fit"] = given.derive(key, "stretch");
    native["data.crop_ratio"] = given.derive(key, "1");
  }
  if (const char* key = "AUG.CUTMIX_MINMAX"; given.has(key)) {
    native["augment.cutmix_sides"] = given.text(key).empty() ? given.derive(key, "[]") : given.copy(key);
  }
}

void translate_training(const Given& given, Assignments& native) {
  const bool is_multistep = lowercase(given.text("TRAIN.LR_SCHEDULER.NAME")) == "multistep";
  if (const char* key = is_multistep ? "TRAIN.LR_SCHEDULER.GAMMA" : "TRAIN.LR_SCHEDULER.DECAY_RATE"; given.has(key)) {
    native["schedule.decay_rate"] = given.copy(key);
  }
  if (const char* key = "TRAIN.CLIP_GRAD"; config::parse_number(given.text(key)) == 0) {
    native["optimizer.clip_norm"] = given.derive(key, "null");
  }
  if (const char* key = "AMP_ENABLE"; given.truth(key) == false) native["train.precision"] = given.derive(key, "fp32");
  if (const char* key = "--model_ema_decay"; given.has(key)) native["train.ema_decay"] = given.copy(key);
  if (const char* key = "--model_ema"; given.truth(key) == false) native["train.ema_decay"] = given.derive(key, "null");
}

}  // namespace

std::string Given::text(const std::string& key) const {
  const std::string value = has(key) ? assignments_.at(key).value.text() : "";
  const std::string word = lowercase(value);
  return word == "none" || word == "null" ? "" : value;
}

std::optional<bool> Given::truth(const std::string& key) const {
  if (!has(key)) return std::nullopt;
  if (const auto value = config::parse_bool(text(key))) return value;
  throw error(key, "Give true or false.");
}

std::optional<std::int64_t> Given::count(const std::string& key) const {
  if (!has(key)) return std::nullopt;
  const std::int64_t value = config::parse_integer(text(key)).value_or(0);
  if (value < 1 || value > 1'000'000) throw error(key, "Give a whole number from 1 to 1000000.");
  return value;
}

config::Assignment Given::copy(const std::string& key) const {
  config::Assignment assignment = assignments_.at(key);
  if (!assignment.origin.place.starts_with("--")) assignment.origin.place += fmt::format(" ({})", key);
  return assignment;
}

config::Assignment Given::derive(const std::string& key, const std::string& value) const {
  return {.value = {.items = {value}}, .origin = copy(key).origin};
}

InputError Given::error(const std::string& key, const std::string& fix) const {
  const auto& [value, origin] = assignments_.at(key);
  return {fmt::format("{}: {} cannot be {}.", origin.place, key, excerpt(value.text())), fix};
}

Assignments native_assignments(const Given& given) {
  Assignments native;
  for (const Key& key : all_keys()) {
    const std::string name(key.name);
    if (key.use == Key::Use::kCopied && given.has(name)) native[std::string(key.native)] = given.copy(name);
  }
  translate_model(given, native);
  translate_data(given, native);
  translate_training(given, native);
  return native;
}

void log_unused(const Given& given) {
  std::vector<std::string> idle, needless;
  for (const auto& [name, assignment] : given.all()) {
    if (assignment.origin.kind == config::Origin::Kind::kPreset) continue;
    const Key* key = find_key(name);
    const std::string shown = printable(assignment.origin.place.starts_with("--") ? assignment.origin.place : name);
    if (name == kDropPath && ignores_drop_path(given)) {
      idle.push_back(shown + " (model.drop_path does apply)");
    } else if (key != nullptr && key->use == Key::Use::kIdle) {
      idle.push_back(shown);
    } else if (name == "--model_ema_force_cpu" || (key != nullptr && key->use == Key::Use::kNeedless)) {
      needless.push_back(shown);
    }
  }
  if (!idle.empty()) log::info("new-vrwkv: these never had an effect on this model: {}", fmt::join(idle, ", "));
  if (!needless.empty()) log::info("new-vrwkv: Keel decides these by itself: {}", fmt::join(needless, ", "));
}

}  // namespace keel::new_vrwkv

#include "new_vrwkv/rules.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "new_vrwkv/keys.h"

namespace keel::new_vrwkv {
namespace {

using config::Assignments;

constexpr const char* kDropPath = "MODEL.DROP_PATH_RATE";

/// new-vrwkv's VRWKV7 takes a rate, and never applies it.
bool ignores_drop_path(const Settings& settings) { return settings.model.arch == "vrwkv7"; }

/// For a key that is on by default, as in Keel. On the command line, true must also undo a config that turns it off.
void translate_switch(const Given& given, const std::string& key, Assignments& native, const std::string& setting,
                      const std::string& on, const std::string& off) {
  const std::optional<bool> is_on = given.boolean(key);
  if (is_on == false || given.is_typed(key)) native[setting] = given.derive(key, is_on == true ? on : off);
}

void translate_model(const Given& given, Assignments& native) {
  if (given.has("MODEL.TYPE")) {
    const std::string type = lowercase(given.text("MODEL.TYPE"));
    if (type != "vrwkv6" && type != "vrwkv7") {
      throw given.error("MODEL.TYPE",
                        "Of new-vrwkv's models, Keel has vrwkv6 and vrwkv7. Set one, as in --opts "
                        "MODEL.TYPE vrwkv7.");
    }
    native["model.arch"] = given.copy("MODEL.TYPE");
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
  translate_switch(given, "TEST.CROP", native, "data.fit", "crop", "stretch");
  translate_switch(given, "TEST.CROP", native, "data.crop_ratio", "auto", "1");
  translate_switch(given, "TEST.CROP", native, "augment.relative_aspect", "true", "false");
  if (const char* key = "AUG.CUTMIX_MINMAX"; given.has(key)) {
    native["augment.cutmix_sides"] = given.text(key).empty() ? given.derive(key, "[]") : given.copy(key);
  }
}

void translate_training(const Given& given, Assignments& native) {
  if (const char* key = "TRAIN.CLIP_GRAD"; config::parse_number(given.text(key)) == 0) {
    native["optimizer.clip_norm"] = given.derive(key, "null");
  }
  translate_switch(given, "AMP_ENABLE", native, "train.precision", "auto", "fp32");
  translate_switch(given, "--model_ema", native, "train.ema_decay", "0.9999", "null");
  if (const char* key = "--model_ema_decay"; given.has(key) && given.boolean("--model_ema") != false) {
    native["train.ema_decay"] = given.copy(key);
  }
}

}  // namespace

std::string Given::text(const std::string& key) const {
  const std::string value = has(key) ? assignments_.at(key).value.text() : "";
  const std::string word = lowercase(value);
  return word == "none" || word == "null" ? "" : value;
}

std::optional<bool> Given::boolean(const std::string& key) const {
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

std::string Given::strongest(const std::vector<std::string>& keys) const {
  return *std::ranges::max_element(keys, {}, [&](const std::string& key) {
    return has(key) ? static_cast<int>(assignments_.at(key).origin.kind) : -1;
  });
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

void add_dependent_assignments(const Given& given, const Settings& settings, Assignments& native) {
  if (given.has(kDropPath) && ignores_drop_path(settings)) {
    native["model.drop_path"] = given.derive(kDropPath, "0");
    native["model.drop_path"].origin.kind = config::Origin::Kind::kPreset;  // so that Keel's own key wins
  }
  const bool is_multistep = settings.schedule.name == "multistep";
  if (const char* key = is_multistep ? "TRAIN.LR_SCHEDULER.GAMMA" : "TRAIN.LR_SCHEDULER.DECAY_RATE"; given.has(key)) {
    native["schedule.decay_rate"] = given.copy(key);
  }
}

void log_unused(const Given& given, const Settings& settings) {
  std::vector<std::string> unused, automatic;
  for (const auto& [name, assignment] : given.all()) {
    if (assignment.origin.kind == config::Origin::Kind::kPreset) continue;
    const Key* key = find_key(name);
    const std::string shown = printable(assignment.origin.place.starts_with("--") ? assignment.origin.place : name);
    if (name == kDropPath && ignores_drop_path(settings)) {
      unused.push_back(shown + " (model.drop_path does apply)");
    } else if (key != nullptr && key->use == Key::Use::kUnused) {
      unused.push_back(shown);
    } else if (name == "--model_ema_force_cpu" || (key != nullptr && key->use == Key::Use::kAutomatic)) {
      automatic.push_back(shown);
    }
  }
  if (!unused.empty()) log::info("new-vrwkv: these never had an effect on this model: {}", fmt::join(unused, ", "));
  if (!automatic.empty()) log::info("new-vrwkv: Keel decides these by itself: {}", fmt::join(automatic, ", "));
}

}  // namespace keel::new_vrwkv

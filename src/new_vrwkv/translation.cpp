#include "new_vrwkv/translation.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "config/keys.h"
#include "core/log.h"
#include "core/text.h"
#include "dist/launch/placement.h"
#include "io/run_files.h"
#include "new_vrwkv/checkpoint.h"
#include "new_vrwkv/vmamba.h"
#include "optim/schedule.h"

namespace keel::new_vrwkv {
namespace {

using config::Assignments;
using config::Origin;

constexpr const char* kBatch = "DATA.BATCH_SIZE";
constexpr const char* kAccumulation = "TRAIN.ACCUMULATION_STEPS";
constexpr const char* kDropPath = "MODEL.DROP_PATH_RATE";
constexpr const char* kMemoryShare = "--memory_limit_rate";

config::Assignment by_default(std::string_view value) {
  return {.value = {.items = {std::string(value)}},
          .origin = {.kind = Origin::Kind::kPreset, .place = "new-vrwkv's default"}};
}

/// new-vrwkv's VRWKV7 takes a rate, and never applies it.
bool ignores_drop_path(const Settings& settings) { return settings.model.arch == "vrwkv7"; }

/// For a key that is on by default, as in Keel. On the command line, true must also undo a config that turns it off.
void translate_switch(const Given& given, const std::string& key, Assignments& native, const std::string& setting,
                      const std::string& on, const std::string& off) {
  const std::optional<bool> is_on = given.boolean(key);
  if (!is_on || (*is_on && given.all().at(key).origin.kind != Origin::Kind::kCommandLine)) return;
  native[setting] = given.derive(key, *is_on ? on : off);
}

void translate_model(const Given& given, Assignments& native) {
  if (given.has("MODEL.TYPE")) {
    const std::string type = lowercase(given.text("MODEL.TYPE"));
    if (type != "vssm" && type != "vrwkv6" && type != "vrwkv7") {
      throw given.error("MODEL.TYPE",
                        "new-vrwkv's models are vssm, vrwkv6 and vrwkv7. Set one, as in --opts MODEL.TYPE vrwkv7, or "
                        "use model.arch.");
    }
    native["model.arch"] = given.derive("MODEL.TYPE", type == "vssm" ? "vmamba" : type);
  }
  if (given.count("MODEL.VSSM.IN_CHANS").value_or(3) != 3) {
    throw given.error("MODEL.VSSM.IN_CHANS", "Use 3: every image is read as RGB.");
  }
}

/// VMamba reads the blocks of each stage from the list. The VRWKVs only count its entries.
void translate_depths(const Given& given, bool is_vmamba, Assignments& native) {
  const char* key = "MODEL.VSSM.DEPTHS";
  if (!given.has(key)) return;
  const config::Assignment depths = given.copy(key);
  const std::size_t entries = config::list_items(depths.value).size();
  if (entries == 0 || (!depths.value.is_list && given.text(key).find_first_of("[(,") == std::string::npos)) {
    throw given.error(key, is_vmamba ? "Give a list with the blocks of each stage, such as [2,2,9,2]."
                                     : "Give a list with an entry for each layer, or use model.depth.");
  }
  native[is_vmamba ? "model.depths" : "model.depth"] = is_vmamba ? depths : given.derive(key, std::to_string(entries));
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

/// Translates the keys, apart from the batch and the run folder.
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

/// Adds the rest, whose meaning depends on the model and the schedule that all sources of settings come to.
void add_dependent_assignments(const Given& given, const Settings& settings, Assignments& native) {
  translate_depths(given, settings.model.arch == "vmamba", native);
  if (settings.model.arch == "vmamba") translate_vmamba(given, native);
  if (given.has(kDropPath) && ignores_drop_path(settings)) {
    native["model.drop_path"] = given.derive(kDropPath, "0");
    native["model.drop_path"].origin.kind = Origin::Kind::kPreset;  // so that Keel's own key wins
  }
  const bool is_multistep = settings.schedule.name == "multistep";
  if (const char* key = is_multistep ? "TRAIN.LR_SCHEDULER.GAMMA" : "TRAIN.LR_SCHEDULER.DECAY_RATE"; given.has(key)) {
    native["schedule.decay_rate"] = given.copy(key);
  }
}

/// Names the given keys that have no counterpart.
void log_unused(const Given& given, const Settings& settings) {
  const auto is_unused = [&](const Key& key) {
    if (key.use != Key::Use::kVmamba) return key.use == Key::Use::kUnused;
    return settings.model.arch != "vmamba" || is_ignored_by_vanilla(given, std::string(key.name));
  };
  std::vector<std::string> unused, automatic;
  for (const auto& [name, assignment] : given.all()) {
    if (assignment.origin.kind == Origin::Kind::kPreset) continue;
    const Key* key = find_key(name);
    const std::string shown = printable(assignment.origin.place.starts_with("--") ? assignment.origin.place : name);
    if (name == kDropPath && ignores_drop_path(settings)) {
      unused.push_back(shown + " (model.drop_path does apply)");
    } else if (key != nullptr && is_unused(*key)) {
      unused.push_back(shown);
    } else if (name == "--model_ema_force_cpu" || (key != nullptr && key->use == Key::Use::kAutomatic)) {
      automatic.push_back(shown);
    }
  }
  if (!unused.empty()) log::info("new-vrwkv: these never had an effect on this model: {}", fmt::join(unused, ", "));
  if (!automatic.empty()) log::info("new-vrwkv: Keel decides these by itself: {}", fmt::join(automatic, ", "));
}

/// The GPUs that the job will use. This logs no warning, since the start of the job does.
std::vector<Gpu> gpus_in_use(const config::Config& config) {
  const Platform& platform = dist::platform_for(config);
  std::vector<Gpu> gpus = dist::named_gpus(config, platform);
  std::erase_if(gpus, [&](const Gpu& gpu) { return platform.why_unusable(gpu).has_value(); });
  return gpus;
}

std::int64_t count_processes(const config::Config& config) {
  const LaunchSettings& launch = config.settings().launch;
  const auto assignment = dist::read_assignment(dist::own_environment());
  if (assignment && !dist::leaves_ranks_to_keel(*assignment, launch)) return assignment->world_size;
  return launch.nodes * (launch.ranks ? *launch.ranks : std::max<std::int64_t>(std::ssize(gpus_in_use(config)), 1));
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

Translation::Translation(std::optional<std::string> file_or_preset, const Flags& flags,
                         const std::vector<std::string>& overrides)
    : file_or_preset_(std::move(file_or_preset)) {
  if (const auto file = flags.values.find("--cfg"); file != flags.values.end()) {
    if (file_or_preset_) {
      throw InputError(
          fmt::format("there are two configs, {} and --cfg {}.", excerpt(*file_or_preset_), excerpt(file->second)),
          "Give one. To build on a file of new-vrwkv's, name it under BASE in another, or take what keel config --cfg "
          "FILE prints.");
    }
    file_or_preset_ = file->second;
  }
  Flags all = flags;
  for (const std::string& word : overrides) {
    (is_yacs_key(word.substr(0, word.find('='))) ? all.opts : overrides_).push_back(word);
  }
  gather(all.assignments());
  native_ = native_assignments(given_);
  if (has_scaled_rates_) native_["optimizer.lr_reference_batch"] = by_default("null");
  choose_folder();
  resolve();
  if (given_.all().empty()) return;
  add_dependent_assignments(given_, config_.settings(), native_);
  choose_start();
  choose_batch();
  limit_memory();
  resolve();
  if (!config_.settings().train.resume_from) return;
  // For keel config. It stays open, since a run takes it from the checkpoint that it finds.
  config_.inherit({.optimizer = {.decay_embeddings = true}}, {"optimizer.decay_embeddings"});
}

void Translation::gather(Assignments typed) {
  const Given line(typed);
  Assignments recipe;
  bool is_yacs_recipe = !file_or_preset_ && line.has("MODEL.TYPE");
  if (file_or_preset_ && is_yacs_file(*file_or_preset_)) {
    recipe = read_yacs_file(*file_or_preset_);
    file_or_preset_.reset();
    is_yacs_recipe = true;
  } else if (const std::string file = line.text("MODEL.RESUME");
             !file_or_preset_ && !file.empty() && line.boolean("EVAL_MODE") != true) {
    recipe = recipe_of_checkpoint(config::resolve_path(file, {}));
    is_yacs_recipe = has_scaled_rates_ = true;
    for (const char* key : {"TRAIN.BASE_LR", "TRAIN.WARMUP_LR", "TRAIN.MIN_LR"}) {
      if (!line.has(key)) continue;
      throw line.error(key,
                       fmt::format("The checkpoint's rates are already scaled by its batch. Add --cfg FILE, or give "
                                   "the scaled rate as {}.",
                                   find_key(key)->native));
    }
  }
  typed.merge(recipe);
  for (const Key& key : all_keys()) {
    // What the config of an early VMamba checkpoint lacks had another default then, and is read off its weights.
    if (has_scaled_rates_ && key.use == Key::Use::kVmamba) continue;
    if (is_yacs_recipe && !key.default_value.empty()) typed.emplace(key.name, by_default(key.default_value));
  }
  given_ = Given(std::move(typed));
  if (given_.boolean("THROUGHPUT_MODE") == true) task_ = Task::kMeasureThroughput;
  if (given_.boolean("EVAL_MODE") == true) task_ = Task::kEvaluate;
}

// Keel's own keys win over what is translated, unless that is from the command line and they are from a file.
void Translation::resolve() {
  Assignments all = native_;
  for (const auto& [key, assignment] : given_.all()) {
    if (config::find_key(key) == nullptr) continue;
    const auto translated = all.find(key);
    const bool yields = translated != all.end() && translated->second.origin.kind > assignment.origin.kind;
    if (!yields) all[key] = assignment;
  }
  config_ = config::Config(file_or_preset_, overrides_, all);
}

void Translation::choose_folder() {
  if (!given_.has("OUTPUT") && !given_.has("TAG") && !given_.has("MODEL.NAME")) return;
  const auto part = [&](const std::string& key, const std::string& otherwise) {
    return given_.text(key).empty() ? otherwise : given_.text(key);
  };
  const std::string name = fs::path(file_or_preset_.value_or(std::string(config::kDefaultPreset))).stem().string();
  const fs::path folder = fs::path(part("OUTPUT", "output")) / part("MODEL.NAME", name) / part("TAG", "default");
  native_["output"] = given_.derive(given_.strongest({"TAG", "OUTPUT", "MODEL.NAME"}), folder.string());
}

void Translation::choose_start() {
  const bool names_weights = config_.settings().train.resume_from || config_.settings().model.weights;
  if (given_.boolean("TRAIN.AUTO_RESUME") == true && (task_ == Task::kTrain || !names_weights)) {
    if (const auto file = newest_checkpoint(config_.settings().output.value_or(""))) {
      native_["train.resume_from"] = by_default(file->string());
      resolve();
    }
  }
  if (config_.settings().train.resume_from) {
    native_.erase("model.classes");  // the checkpoint's
    native_.erase("model.weights");
  } else if (!file_or_preset_) {
    native_.erase("train.resume_from");  // so that RESUME: '' does not keep a run from remembering where it began
  }
}

void Translation::choose_batch() {
  const std::optional<std::int64_t> batch = given_.count(kBatch), steps = given_.count(kAccumulation);
  if (steps && !batch) {
    throw given_.error(kAccumulation, "Add --batch-size, or leave it out: Keel splits train.batch_size by itself.");
  }
  processes_ = count_processes(config_);
  if (!batch) return;
  native_["train.batch_size"] =
      given_.derive(given_.strongest({kBatch, kAccumulation}), std::to_string(*batch * processes_ * steps.value_or(1)));
}

void Translation::limit_memory() {
  if (!given_.has(kMemoryShare)) return;
  const double share = config::parse_number(given_.text(kMemoryShare)).value_or(2);
  if (share > 1) throw given_.error(kMemoryShare, "Give a share of the GPU's memory, such as 0.8.");
  const std::vector<Gpu> gpus = gpus_in_use(config_);
  if (share <= 0 || gpus.empty()) return;  // their default is -1
  const auto least = static_cast<double>(std::ranges::min_element(gpus, {}, &Gpu::memory_bytes)->memory_bytes);
  native_["train.memory_limit"] = given_.derive(kMemoryShare, std::to_string(std::llround(share * least)));
}

void Translation::announce() const {
  const Settings& settings = config_.settings();
  log_unused(given_, settings);
  if (settings.train.resume_from && !given_.text("MODEL.PRETRAINED").empty()) {
    log::info("new-vrwkv: the pretrained weights are left unused, since there is a checkpoint to resume");
  }
  if (given_.has(kMemoryShare) && gpus_in_use(config_).empty()) {
    log::info("new-vrwkv: {} is for GPUs; on the CPU, use train.memory_limit", kMemoryShare);
  }
  const fs::path root = settings.data.root.value_or("");
  const bool has_both = is_folder(root / "train") && path_exists(root / "train.zip");
  // A run that has begun knows its data, and stops by itself if that changes.
  const bool has_begun = !io::RunFiles(settings.output.value_or("")).list_checkpoints().empty();
  if (given_.boolean("DATA.ZIP_MODE") == true && has_both && !has_begun && !settings.data.train_split) {
    throw InputError(fmt::format("--zip is given, but {} has the folder train/ beside train.zip.", root.string()),
                     "Move the folder elsewhere, or leave out --zip.");
  }
  const std::int64_t batch = given_.count(kBatch).value_or(0), steps = given_.count(kAccumulation).value_or(1);
  if (task_ != Task::kTrain || batch * processes_ * steps != settings.train.batch_size) return;
  const double scale = optim::rate_scale(settings);
  log::info("new-vrwkv: a batch of {} x {} x {} = {}; the rates come to {:g} (base), {:g} (warm-up), {:g} (minimum){}",
            batch, count_of(processes_, "process", "processes"), count_of(steps, "accumulation step"),
            settings.train.batch_size, scale * settings.optimizer.lr, scale * settings.schedule.warmup_lr,
            scale * settings.schedule.min_lr,
            has_scaled_rates_ ? ", as scaled for the batch of the checkpoint's run" : "");
}

std::vector<std::string> Translation::arguments_of_eval() const {
  const Settings& settings = config_.settings();
  std::optional<fs::path> weights = settings.train.resume_from ? settings.train.resume_from : settings.model.weights;
  const io::RunFiles run(settings.output.value_or(""));
  const Origin* named = config_.origin(settings.train.resume_from ? "train.resume_from" : "model.weights");
  const bool is_typed = weights && named != nullptr && named->kind == Origin::Kind::kCommandLine;
  if (!is_typed && run.exist()) weights = run.folder();
  if (!weights) {
    throw InputError(fmt::format("--eval needs weights, and there is no run in {}.", run.folder().string()),
                     "Add --resume FILE or --pretrained FILE, or use keel eval WEIGHTS.");
  }
  std::vector<std::string> words{weights->string()};
  const std::vector<std::string> of_evaluation{"data.",
                                               "launch.",
                                               "model.image_size",
                                               "train.precision",
                                               "train.micro_batch",
                                               "train.memory_limit",
                                               "train.tf32",
                                               "model.ssm_activation",
                                               "model.mlp_activation"};
  for (const config::Key& key : config::all_keys()) {
    const auto sets_it = [&](const std::string& word) { return word.starts_with(key.name + "="); };
    const bool describes_model =
        key.name.starts_with("model.") && key.name != "model.weights" && !key.name.starts_with("model.from_");
    const bool matters =
        config::is_among(key.name, of_evaluation) || (describes_model && std::ranges::any_of(overrides_, sets_it));
    if (matters && config_.origin(key.name) != nullptr) words.push_back(key.name + "=" + key.text(settings));
  }
  return words;
}

std::int64_t Translation::batch_of_one_process() const {
  return given_.count(kBatch).value_or(std::max<std::int64_t>(config_.settings().train.batch_size / processes_, 1));
}

}  // namespace keel::new_vrwkv

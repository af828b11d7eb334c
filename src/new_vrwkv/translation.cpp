#include "new_vrwkv/translation.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>

#include "config/keys.h"
#include "core/log.h"
#include "core/text.h"
#include "dist/launch/placement.h"
#include "io/run_files.h"
#include "new_vrwkv/checkpoint.h"
#include "new_vrwkv/keys.h"
#include "optim/schedule.h"

namespace keel::new_vrwkv {
namespace {

using config::Origin;

constexpr const char* kBatch = "DATA.BATCH_SIZE";
constexpr const char* kAccumulation = "TRAIN.ACCUMULATION_STEPS";
constexpr const char* kMemoryShare = "--memory_limit_rate";

config::Assignment by_default(std::string_view value) {
  return {.value = {.items = {std::string(value)}},
          .origin = {.kind = Origin::Kind::kPreset, .place = "new-vrwkv's default"}};
}

/// Without the warnings, which the start of the job gives.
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

bool bears_on_evaluation(const std::string& key) {
  return key.starts_with("data.") || key.starts_with("launch.") || key == "model.image_size" ||
         key == "train.precision" || key == "train.micro_batch" || key == "train.memory_limit" || key == "train.tf32";
}

bool describes_model(const std::string& key) {
  return key.starts_with("model.") && key != "model.weights" && !key.starts_with("model.from_");
}

}  // namespace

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

void Translation::gather(config::Assignments typed) {
  const Given line(typed);
  config::Assignments recipe;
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
    if (is_yacs_recipe && !key.default_value.empty()) typed.emplace(key.name, by_default(key.default_value));
  }
  given_ = Given(std::move(typed));
  if (given_.boolean("THROUGHPUT_MODE") == true) task_ = Task::kMeasureThroughput;
  if (given_.boolean("EVAL_MODE") == true) task_ = Task::kEvaluate;
}

// Keel's own keys win over what is translated, unless that is from the command line and they are from a file.
void Translation::resolve() {
  config::Assignments all = native_;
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
  for (const config::Key& key : config::all_keys()) {
    const auto sets_it = [&](const std::string& word) { return word.starts_with(key.name + "="); };
    const bool matters =
        bears_on_evaluation(key.name) || (describes_model(key.name) && std::ranges::any_of(overrides_, sets_it));
    if (!matters || config_.origin(key.name) == nullptr) continue;
    words.push_back(key.name + "=" + key.text(settings));
  }
  return words;
}

std::int64_t Translation::batch_of_one_process() const {
  return given_.count(kBatch).value_or(std::max<std::int64_t>(config_.settings().train.batch_size / processes_, 1));
}

}  // namespace keel::new_vrwkv

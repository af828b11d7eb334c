#include "new_vrwkv/keys.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "config/keys.h"
#include "config/yaml_reader.h"
#include "core/files.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::new_vrwkv {
namespace {

using enum Key::Use;

constexpr auto kKeys = std::to_array<Key>({
    {"DATA.BATCH_SIZE", kComputed, "128"},
    {"DATA.DATA_PATH", kCopied, "", "data.root"},
    {"DATA.DATASET", kComputed, "imagenet"},
    {"DATA.IMG_SIZE", kCopied, "224", "model.image_size"},
    {"DATA.INTERPOLATION", kCopied, "bicubic", "data.interpolation"},
    {"DATA.NUM_WORKERS", kCopied, "", "data.workers"},
    {"DATA.ZIP_MODE", kComputed},
    {"DATA.CACHE_MODE", kAutomatic},
    {"DATA.PIN_MEMORY", kAutomatic},
    {"MODEL.TYPE", kComputed, "vssm"},
    {"MODEL.NAME", kComputed, "vssm_tiny_224"},
    {"MODEL.DROP_PATH_RATE", kCopied, "0.1", "model.drop_path"},
    {"MODEL.LABEL_SMOOTHING", kCopied, "0.1", "train.label_smoothing"},
    {"MODEL.PRETRAINED", kCopied, "", "model.weights"},
    {"MODEL.RESUME", kCopied, "", "train.resume_from"},
    {"MODEL.VSSM.PATCH_SIZE", kCopied, "4", "model.patch_size"},
    {"MODEL.VSSM.IN_CHANS", kComputed},
    {"MODEL.VSSM.EMBED_DIM", kCopied, "96", "model.width"},
    {"MODEL.VSSM.DEPTHS", kComputed, "[2, 2, 9, 2]"},
    {"MODEL.VSSM.SSM_FORWARDTYPE", kVmamba, "v2"},
    {"MODEL.VSSM.SSM_D_STATE", kVmamba, "16", "model.state_size"},
    {"MODEL.VSSM.SSM_RATIO", kVmamba, "2", "model.ssm_ratio"},
    {"MODEL.VSSM.SSM_DT_RANK", kVmamba, "auto", "model.dt_rank"},
    {"MODEL.VSSM.SSM_CONV", kVmamba, "3", "model.ssm_conv"},
    {"MODEL.VSSM.SSM_CONV_BIAS", kVmamba, "true", "model.ssm_conv_bias"},
    {"MODEL.VSSM.SSM_ACT_LAYER", kVmamba, "silu", "model.ssm_activation"},
    {"MODEL.VSSM.SSM_INIT", kVmamba, "v0", "model.ssm_init"},
    {"MODEL.VSSM.MLP_RATIO", kVmamba, "4", "model.mlp_ratio"},
    {"MODEL.VSSM.MLP_ACT_LAYER", kVmamba, "gelu", "model.mlp_activation"},
    {"MODEL.VSSM.PATCHEMBED", kVmamba, "v2", "model.stem"},
    {"MODEL.VSSM.DOWNSAMPLE", kVmamba, "v2", "model.downsample"},
    {"MODEL.VSSM.PATCH_NORM", kVmamba, "true", "model.patch_norm"},
    {"MODEL.VSSM.NORM_LAYER", kVmamba},
    {"MODEL.VSSM.POSEMBED", kVmamba},
    {"MODEL.VSSM.GMLP", kVmamba},
    {"MODEL.VSSM.SSM_DROP_RATE", kVmamba},
    {"MODEL.VSSM.MLP_DROP_RATE", kVmamba},
    {"TRAIN.EPOCHS", kCopied, "300", "train.epochs"},
    {"TRAIN.START_EPOCH", kCopied, "", "train.start_epoch"},
    {"TRAIN.WARMUP_EPOCHS", kCopied, "20", "schedule.warmup_epochs"},
    {"TRAIN.BASE_LR", kCopied, "5e-4", "optimizer.lr"},
    {"TRAIN.WARMUP_LR", kCopied, "5e-7", "schedule.warmup_lr"},
    {"TRAIN.MIN_LR", kCopied, "5e-6", "schedule.min_lr"},
    {"TRAIN.WEIGHT_DECAY", kCopied, "0.05", "optimizer.weight_decay"},
    {"TRAIN.CLIP_GRAD", kCopied, "5", "optimizer.clip_norm"},
    {"TRAIN.ACCUMULATION_STEPS", kComputed},
    {"TRAIN.AUTO_RESUME", kComputed, "true"},
    {"TRAIN.USE_CHECKPOINT", kAutomatic},
    {"TRAIN.OPTIMIZER.NAME", kCopied, "adamw", "optimizer.name"},
    {"TRAIN.OPTIMIZER.EPS", kCopied, "1e-8", "optimizer.eps"},
    {"TRAIN.OPTIMIZER.BETAS", kCopied, "(0.9, 0.999)", "optimizer.betas"},
    {"TRAIN.OPTIMIZER.MOMENTUM", kCopied, "0.9", "optimizer.momentum"},
    {"TRAIN.LR_SCHEDULER.NAME", kCopied, "cosine", "schedule.name"},
    {"TRAIN.LR_SCHEDULER.WARMUP_PREFIX", kCopied, "true", "schedule.warmup_prefix"},
    {"TRAIN.LR_SCHEDULER.DECAY_EPOCHS", kCopied, "30", "schedule.decay_epochs"},
    {"TRAIN.LR_SCHEDULER.MULTISTEPS", kCopied, "[]", "schedule.milestones"},
    {"TRAIN.LR_SCHEDULER.DECAY_RATE", kComputed, "0.1"},
    {"TRAIN.LR_SCHEDULER.GAMMA", kComputed, "0.1"},
    {"AUG.AUTO_AUGMENT", kCopied, "rand-m9-mstd0.5-inc1", "augment.rand_augment"},
    {"AUG.COLOR_JITTER", kCopied, "0.4", "augment.color_jitter"},
    {"AUG.REPROB", kCopied, "0.25", "augment.erase"},
    {"AUG.REMODE", kCopied, "pixel", "augment.erase_mode"},
    {"AUG.RECOUNT", kCopied, "1", "augment.erase_count"},
    {"AUG.MIXUP", kCopied, "0.8", "augment.mixup"},
    {"AUG.CUTMIX", kCopied, "1", "augment.cutmix"},
    {"AUG.CUTMIX_MINMAX", kComputed},
    {"AUG.MIXUP_PROB", kCopied, "1", "augment.mix_chance"},
    {"AUG.MIXUP_SWITCH_PROB", kCopied, "0.5", "augment.cutmix_chance"},
    {"AUG.MIXUP_MODE", kCopied, "batch", "augment.mix_mode"},
    {"TEST.CROP", kComputed},
    {"TEST.SEQUENTIAL", kAutomatic},
    {"TEST.SHUFFLE", kAutomatic},
    {"AMP_ENABLE", kComputed},
    {"OUTPUT", kComputed, "output"},
    {"TAG", kComputed},
    {"SAVE_FREQ", kAutomatic},
    {"PRINT_FREQ", kCopied, "10", "train.log_every"},
    {"SEED", kCopied, "0", "train.seed"},
    {"EVAL_MODE", kComputed},
    {"THROUGHPUT_MODE", kComputed},
    {"MODEL.NUM_CLASSES"},
    {"MODEL.DROP_RATE"},
    {"MODEL.MMCKPT"},
    {"MODEL.VSSM.SSM_RANK_RATIO"},
    {"TRAIN.LAYER_DECAY"},
    {"ENABLE_AMP"},
    {"AMP_OPT_LEVEL"},
    {"TRAINCOST_MODE"},
    {"FUSED_LAYERNORM"},
    {"LOCAL_RANK"},
});

/// All other keys that begin so are for trainers that Keel does not have.
constexpr std::array<std::string_view, 2> kUnusedPrefixes{"TRAIN.MOE.", "DATA.MASK_"};

constexpr auto kFlags = std::to_array<Flag>({
    {"--cfg", "", "FILE", "The config, in place of CONFIG"},
    {"--opts", "", "", "KEY VALUE pairs follow, up to the next flag"},
    {"--batch-size", "DATA.BATCH_SIZE", "N", "Images for each process"},
    {"--accumulation-steps", "TRAIN.ACCUMULATION_STEPS", "N", "Batches in an update"},
    {"--data-path", "DATA.DATA_PATH", "FOLDER", "As data.root"},
    {"--zip", "DATA.ZIP_MODE", "", "The images are in train.zip and val.zip"},
    {"--output", "OUTPUT", "FOLDER", "The run folder is FOLDER/NAME/TAG"},
    {"--tag", "TAG", "TAG", "The last part of the run folder; without it, `default`"},
    {"--resume", "MODEL.RESUME", "FILE", "Go on from a .pth checkpoint, with its optimiser's state"},
    {"--pretrained", "MODEL.PRETRAINED", "FILE", "As model.weights"},
    {"--eval", "EVAL_MODE", "", "Only evaluate the weights"},
    {"--throughput", "THROUGHPUT_MODE", "", "Only measure the speed of forward passes"},
    {"--optim", "TRAIN.OPTIMIZER.NAME", "NAME", "As optimizer.name"},
    {"--disable_amp", "AMP_ENABLE", "", "As train.precision=fp32", "false"},
    {"--model_ema", "", "BOOL", "Keep a moving average of the weights"},
    {"--model_ema_decay", "", "X", "As train.ema_decay"},
    {"--memory_limit_rate", "", "X", "The share of a GPU's memory to use"},
    {"--cache-mode", "DATA.CACHE_MODE", "MODE"},
    {"--model_ema_force_cpu", "", "BOOL"},
    {"--use-checkpoint", "TRAIN.USE_CHECKPOINT"},
    {"--fused_layernorm", "FUSED_LAYERNORM"},
    {"--local_rank", "LOCAL_RANK", "N"},
});

/// The values of --opts are Python's literals.
std::string without_quotes(const std::string& text) {
  const bool is_quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '\'' || text[0] == '"');
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

/// What the keys that begin with `prefix` go on with.
std::vector<std::string> endings_after(std::string_view prefix) {
  std::vector<std::string> endings;
  for (const Key& key : kKeys) {
    if (key.name.starts_with(prefix)) endings.emplace_back(key.name.substr(prefix.size()));
  }
  return endings;
}

bool is_section(std::string_view name) {
  return name == "TRAIN.MOE" || !endings_after(std::string(name) + ".").empty() || config::is_section(name);
}

}  // namespace

std::span<const Key> all_keys() { return kKeys; }

const Key* find_key(std::string_view name) {
  static constexpr Key kWithUnusedPrefix;
  if (const auto* const found = std::ranges::find(kKeys, name, &Key::name); found != kKeys.end()) return found;
  const auto holds_it = [&](std::string_view family) {  // and it is no slip for a key that matters
    return name.starts_with(family) && !nearest(name.substr(family.size()), endings_after(family));
  };
  return std::ranges::any_of(kUnusedPrefixes, holds_it) ? &kWithUnusedPrefix : nullptr;
}

bool is_yacs_key(std::string_view name) {
  const std::string_view first = name.substr(0, name.find('.'));
  return !first.empty() && std::ranges::all_of(first, [](unsigned char c) { return std::isupper(c) != 0 || c == '_'; });
}

bool is_yacs_file(const std::string& name) {
  const fs::path path = config::resolve_path(name, {});
  if (!path_exists(path) || is_folder(path)) return false;
  const std::vector<config::Entry> entries = config::read_yaml(read_file(path, config::kMaxYamlBytes), name);
  return std::ranges::any_of(entries, is_yacs_key, &config::Entry::key);
}

void assign(config::Assignments& assignments, const std::string& key, const config::Assignment& assignment) {
  if (key == "base") {
    throw InputError(fmt::format("{}: a file with new-vrwkv's keys has no key 'base'.", assignment.origin.place),
                     "Write BASE: [FILE], or use only Keel's keys, which keel config --cfg FILE prints.");
  }
  if (!is_yacs_key(key)) {
    config::assign(assignments, key, assignment);
    return;
  }
  if (find_key(key) == nullptr) {
    const std::string guess = did_you_mean(key, endings_after(""));
    throw InputError(
        fmt::format("{}: there is no key {} in new-vrwkv or in Keel.", assignment.origin.place, excerpt(key)),
        guess.empty() ? config::suggest_key(lowercase(key)) : guess + "Correct it, or remove it.");
  }
  assignments[key] = assignment;
  assignments[key].value.folder.clear();  // their paths start from the current folder
}

config::Assignments read_yacs_file(const std::string& name) {
  return config::read_config(name, {.base = "BASE", .is_section = is_section, .assign = assign});
}

std::string Flag::spellings() const {
  std::string other(name);
  for (char& c : std::span(other).subspan(2)) {
    if (c == '-' || c == '_') c = c == '-' ? '_' : '-';
  }
  return other == name ? other : fmt::format("{},{}", name, other);
}

std::span<const Flag> all_flags() { return kFlags; }

void Flags::take_opts(std::vector<std::string>& command) {
  const auto is_flag = [](const std::string& word) { return word.starts_with("--") || word == "-h"; };
  for (auto word = command.begin(); word != command.end() && *word != "--";) {
    if (*word++ != "--opts") continue;
    const auto end = std::find_if(word, command.end(), is_flag);
    opts.insert(opts.end(), word, end);
    word = command.erase(word, end);
  }
}

config::Assignments Flags::assignments() const {
  config::Assignments given;
  for (std::size_t i = 0; i < opts.size(); ++i) {
    const std::size_t equals = opts[i].find('=');
    const std::string key = opts[i].substr(0, equals);
    if (equals == std::string::npos && ++i == opts.size()) {
      throw InputError(fmt::format("--opts ends with {}, which has no value.", excerpt(key)),
                       "Give pairs, as in --opts TRAIN.EPOCHS 30, and put a list in quotes. CONFIG goes before it.");
    }
    const std::string value = equals == std::string::npos ? opts[i] : opts[i].substr(equals + 1);
    new_vrwkv::assign(given, key, {.value = {.items = {without_quotes(value)}}, .origin = {.place = "command line"}});
  }
  for (const Flag& flag : kFlags) {
    const auto found = values.find(std::string(flag.name));
    if (found == values.end() || flag.name == "--cfg" || flag.name == "--opts") continue;
    given[std::string(flag.key.empty() ? flag.name : flag.key)] = {.value = {.items = {found->second}},
                                                                   .origin = {.place = found->first}};
  }
  return given;
}

}  // namespace keel::new_vrwkv

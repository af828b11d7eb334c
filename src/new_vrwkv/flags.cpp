#include "new_vrwkv/flags.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "keel/error.h"
#include "new_vrwkv/keys.h"

namespace keel::new_vrwkv {
namespace {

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

}  // namespace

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

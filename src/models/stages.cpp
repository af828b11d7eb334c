#include "models/stages.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "config/stored.h"
#include "core/files.h"
#include "core/log.h"
#include "core/text.h"
#include "keel/error.h"
#include "models/registry.h"

namespace keel::models {
namespace {

/// The default for Architecture::layer_of, which reads timm's names.
std::int64_t layer_by_name(const std::string& parameter) {
  constexpr std::array kStem{"patch_embed",     "pos_embed",  "cls_token", "dist_token",
                             "register_tokens", "mask_token", "norm_pre"};
  const std::vector<std::string> parts = split(parameter, '.');
  if (!parts.empty() && std::ranges::count(kStem, parts[0]) > 0) return kStemLayer;
  std::int64_t layer = kHeadLayer;
  if (parts.size() > 2 && (parts[0] == "blocks" || parts[0] == "layers")) {
    std::from_chars(parts[1].data(), parts[1].data() + parts[1].size(), layer);
  }
  return layer;
}

/// Tries twice the value and the default. A size that the backbone's own `check` objects to counts as read.
bool stages_read(const ModelSettings& model, std::int64_t ModelSettings::* size) {
  const auto& stages = architecture_of(model).stages;
  return !stages || std::ranges::any_of(std::array{2 * (model.*size), ModelSettings().*size}, [&](std::int64_t value) {
    ModelSettings changed = model;
    changed.*size = value;
    return check(changed) || stages(changed) != stages(model);
  });
}

}  // namespace

Stages::Stages(const ModelSettings& settings) : all{{settings.depth, settings.width, settings.patch_size}} {
  if (const auto& own = architecture_of(settings).stages) all = own(settings);
  const auto is_empty = [](const Stage& stage) { return std::min({stage.layers, stage.width, stage.stride}) < 1; };
  if (!all.empty() && std::ranges::none_of(all, is_empty)) return;
  throw InputError(fmt::format("under these settings, the backbone {} has no stage or an empty one.", settings.arch),
                   "Give it at least one stage, and each stage a layer, a width and a stride.");
}

std::int64_t Stages::depth() const {
  std::int64_t layers = 0;
  for (const Stage& stage : all) layers += stage.layers;
  return layers;
}

std::string Stages::text() const {
  std::string widths, depths;
  for (const Stage& stage : all) {
    widths += fmt::format("/{}", stage.width);
    depths += fmt::format("/{}", stage.layers);
  }
  return fmt::format("width {}, depth {}", widths.substr(1), depths.substr(1));
}

void refuse_unused_sizes(const config::Config& config) {
  const ModelSettings& model = config.settings().model;
  for (const auto& [key, size] :
       {std::pair{"model.depth", &ModelSettings::depth}, std::pair{"model.width", &ModelSettings::width},
        std::pair{"model.patch_size", &ModelSettings::patch_size}}) {
    if (config.is_unchosen(key) || stages_read(model, size)) continue;
    const InputError error =
        config.error({key, fmt::format("has no effect on {}, whose stages have {}.", model.arch, Stages(model).text()),
                      "Leave it out. `keel config --keys` lists the backbone's own keys."});
    if (config.origin(key)->kind == config::Origin::Kind::kCommandLine) throw InputError(error);
    // What keel config prints holds every key, as does the config.yaml from which a run resumes.
    if (config::has_default(config.settings(), key)) continue;
    if (!is_folder(config.settings().output.value_or("") / config::kRunCheckpoints)) log::warn("{}", error.cause());
  }
}

double rate_scale_of(const std::string& parameter, const Settings& settings) {
  if (settings.optimizer.layer_decay == 1) return 1;
  const auto& own = architecture_of(settings.model).layer_of;
  // The mask token of a distillation is not the backbone's own parameter, but it belongs with the stem.
  const std::int64_t layer =
      own && parameter != "mask_token" ? own(settings.model, parameter) : layer_by_name(parameter);
  const std::int64_t depth = Stages(settings.model).depth();
  return std::pow(settings.optimizer.layer_decay, static_cast<double>(depth - std::clamp(layer, kStemLayer, depth)));
}

}  // namespace keel::models

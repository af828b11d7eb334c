#include "new_vrwkv/vmamba.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/text.h"
#include "weights/families/vmamba.h"

namespace keel::new_vrwkv {
namespace {

constexpr const char* kForwardType = "MODEL.VSSM.SSM_FORWARDTYPE";

std::optional<weights::ForwardType> forward_type_of(const Given& given) {
  if (!given.has(kForwardType)) return std::nullopt;
  if (const auto type = weights::ForwardType::named(given.text(kForwardType))) return type;
  throw given.error(kForwardType, fmt::format("Keel has only the forward types that scan in four directions and then "
                                              "normalise: {}. Use one, such as v05_noz.",
                                              weights::ForwardType::kKnown));
}

void refuse_missing_layers(const Given& given) {
  for (const auto& [key, layer] :
       {std::pair{"MODEL.VSSM.POSEMBED", "position table"}, {"MODEL.VSSM.GMLP", "gated MLP"}}) {
    if (given.boolean(key) == true) throw given.error(key, fmt::format("Keel's VMamba has no {}. Use false.", layer));
  }
  for (const char* key : {"MODEL.VSSM.SSM_DROP_RATE", "MODEL.VSSM.MLP_DROP_RATE"}) {
    if (!given.has(key) || config::parse_number(given.text(key)) == 0) continue;
    throw given.error(key, "Keel's VMamba has no dropout. Use 0, and raise MODEL.DROP_PATH_RATE instead.");
  }
  const char* key = "MODEL.VSSM.NORM_LAYER";
  if (const std::string norm = lowercase(given.text(key)); given.has(key) && norm != "ln" && norm != "ln2d") {
    throw given.error(key, "Keel's VMamba has layer norms only. Use ln or ln2d, which are the same.");
  }
}

}  // namespace

bool is_ignored_by_vanilla(const Given& given, const std::string& key) {
  constexpr std::array kFixed{"SSM_CONV", "SSM_CONV_BIAS", "SSM_ACT_LAYER", "SSM_INIT"};
  const auto type = forward_type_of(given);
  return type && type->is_vanilla && std::ranges::any_of(kFixed, [&](const char* name) { return key.ends_with(name); });
}

void translate_vmamba(const Given& given, config::Assignments& native) {
  const auto type = forward_type_of(given);
  refuse_missing_layers(given);
  for (const Key& key : all_keys()) {
    const std::string name(key.name), option(key.native);
    if (key.use != Key::Use::kVmamba || option.empty()) continue;
    if (is_ignored_by_vanilla(given, name)) {
      native[option] = given.derive(kForwardType, std::string(key.default_value));
    } else if (given.has(name)) {
      native[option] = given.copy(name);
    }
  }
  if (type) native["model.ssm_gate"] = given.derive(kForwardType, type->has_gate ? "true" : "false");
  if (const char* key = "MODEL.VSSM.SSM_DT_RANK"; lowercase(given.text(key)) == "auto") {
    native["model.dt_rank"] = given.derive(key, "0");
  }
  // VMamba's files turn a layer off with any size that is too small, usually -1.
  for (const auto& [key, option] :
       {std::pair{"MODEL.VSSM.SSM_CONV", "model.ssm_conv"}, {"MODEL.VSSM.MLP_RATIO", "model.mlp_ratio"}}) {
    const bool is_off = config::parse_number(given.text(key)).value_or(0) < 0;
    if (is_off && !is_ignored_by_vanilla(given, key)) native[option] = given.derive(key, "0");
  }
}

}  // namespace keel::new_vrwkv

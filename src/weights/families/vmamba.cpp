#include "weights/families/vmamba.h"

#include <spdlog/fmt/fmt.h>

#include <regex>
#include <utility>

#include "keel/error.h"
#include "models/inference.h"

namespace keel::weights {

std::optional<ForwardType> ForwardType::named(const std::string& name) {
  if (name == "v0" || name == "v0seq") return ForwardType{.is_vanilla = true};
  // Early releases wrote the suffixes without an underscore.
  static const std::regex kCrossScan("(v0[1-5]|v[1-4])(_?noz)?(_?no32)?");
  std::smatch parts;
  if (!std::regex_match(name, parts, kCrossScan)) return std::nullopt;
  return ForwardType{.has_gate = !parts[2].matched};
}

void refuse_other_vmambas(const Weights& weights) {
  const auto size = [&](const std::string& key, std::int64_t dimension) {
    return models::size_of(weights.tensors, "layers.0.blocks.0." + key, dimension);
  };
  const bool has_gated_mlp =
      size("mlp.fc1.weight", 0) > 0 && size("mlp.fc1.weight", 0) == 2 * size("mlp.fc2.weight", 1);
  const bool has_layer_norm = size("op.out_norm.bias", 0) > 0 && size("op.out_norm.weight", 1) == 0;
  for (const auto& [is_so, variant] :
       {std::pair{size("op.x_proj_weight", 0) != 4, "no x_proj_weight for each of four scans (forward types xv*)"},
        {size("op.dt_projs_weight", 2) == 0 || size("op.A_logs", 2) > 0, "the scan of Mamba-2 (forward type m0)"},
        {!has_layer_norm, "no layer norm after its scans (forward types that end in _on*)"},
        {size("norm.running_mean", 0) > 0, "batch norms (NORM_LAYER bn)"},
        {has_gated_mlp, "a gated MLP (GMLP)"},
        {weights.tensors.contains("pos_embed"), "a position table (POSEMBED)"}}) {
    if (!is_so) continue;
    throw InputError(
        fmt::format("{} is a variant of VMamba that Keel does not have: it has {}.", weights.file.string(), variant),
        "Use weights of the vanilla family (forward type v0) or the current one (v05_noz).");
  }
}

void read_vmamba_config(Entries config, Recognised& found) {
  const Note name = config.read("SSM_FORWARDTYPE");
  const auto type = name.is_string() ? ForwardType::named(name.get<std::string>()) : std::nullopt;
  if (name.is_null()) {
    found.assumptions.emplace_back("one of the published forward types");
  } else if (!type) {
    config.refuse("SSM_FORWARDTYPE", fmt::format("which is another function than that of {}", ForwardType::kKnown));
  }
  if (type && type->is_vanilla) found.state("model.ssm_activation", "silu", config.quote("SSM_FORWARDTYPE"));
  found.state("model.ssm_activation", config, "SSM_ACT_LAYER");
  found.state("model.mlp_activation", config, "MLP_ACT_LAYER");
}

}  // namespace keel::weights

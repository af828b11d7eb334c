#include "models/vmamba_weights.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "models/inference.h"
#include "models/key_renaming.h"
#include "nn/init.h"

namespace keel::models::vmamba {
namespace {

/// The shortest decimal r with floor(r * width) = channels. Each stage has twice the width of the one before, so the
/// ratio of the last holds for them all.
std::string shortest_ratio(std::int64_t channels, std::int64_t width) {
  std::int64_t scale = 1;
  const auto ratio = [&] {
    const std::int64_t rounded_up = ((channels * scale) + width - 1) / width;
    return static_cast<double>(rounded_up) / static_cast<double>(scale);
  };
  while (scale < 1'000'000'000 && static_cast<std::int64_t>(ratio() * static_cast<double>(width)) != channels) {
    scale *= 10;
  }
  return fmt::to_string(ratio());
}

std::vector<std::int64_t> count_blocks(const NamedTensors& tensors) {
  std::vector<std::int64_t> depths;
  while (true) {
    std::int64_t blocks = 0;
    while (has_prefix(tensors, fmt::format("layers.{}.blocks.{}.", depths.size(), blocks))) ++blocks;
    if (blocks == 0) return depths;
    depths.push_back(blocks);
  }
}

/// Such a backbone has a norm `outnorm<i>` for the output of each stage that its neck reads, and no classifier.
void take_backbone_of_detector(NamedTensors& tensors, std::size_t last_stage, std::int64_t last_width,
                               std::vector<std::string>& assumptions) {
  const std::string last_norm = fmt::format("outnorm{}.", last_stage);
  const bool has_last_norm = has_prefix(tensors, last_norm);
  rename_beginnings(tensors, {{last_norm, "classifier.norm."}});
  std::erase_if(tensors, [](const auto& item) {
    constexpr std::array<std::string_view, 4> kOwn{"patch_embed.", "pos_embed", "layers.", "classifier.norm."};
    return std::ranges::none_of(kOwn, [&](std::string_view own) { return item.first.starts_with(own); });
  });
  tensors.emplace("classifier.norm.weight", nn::init::constant({last_width}, 1));
  tensors.emplace("classifier.norm.bias", nn::init::constant({last_width}, 0));
  assumptions.push_back(fmt::format("{} final norm for the backbone of this detector or segmenter",
                                    has_last_norm ? fmt::format("outnorm{} as the", last_stage) : "a new"));
}

void infer_stem_and_downsampling(const NamedTensors& tensors, ModelSettings& model) {
  const std::int64_t kernel = size_of(tensors, "patch_embed.0.weight", 2);
  const bool has_two_steps = tensors.contains("patch_embed.5.weight");
  model.patch_size = has_two_steps ? 2 * (kernel - 1) : kernel;
  model.options["stem"] = has_two_steps ? "v2" : "v1";
  model.options["patch_norm"] = fmt::to_string(tensors.contains("patch_embed.2.weight"));
  if (tensors.contains("layers.0.downsample.reduction.weight")) model.options["downsample"] = "v1";
  if (const std::int64_t size = size_of(tensors, "layers.0.downsample.1.weight", 2); size > 0) {
    model.options["downsample"] = size == 2 ? "v2" : "v3";
  }
}

}  // namespace

bool modernise(NamedTensors& tensors) {
  const bool is_old = tensors.contains("layers.0.blocks.0.self_attention.A_logs");
  if (!is_old && !tensors.contains("layers.0.blocks.0.op.A_logs")) return false;
  rename_beginnings(tensors, {{"patch_embed.proj.", "patch_embed.0."},
                              {"patch_embed.norm.", "patch_embed.2."},
                              {"norm.", "classifier.norm."},
                              {"head.", "classifier.head."}});
  rename_within(tensors, "layers.", {{".ln_1.", ".norm."}, {".self_attention.", ".op."}});
  for (auto& [key, tensor] : tensors) {
    const bool is_linear = !key.starts_with("patch_embed.") && tensor.dim() == 4;
    if (is_linear && tensor.size(2) == 1 && tensor.size(3) == 1) tensor = tensor.flatten(1);
  }
  return true;
}

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  NamedTensors own = tensors;
  if (!modernise(own) || size_of(own, "patch_embed.0.weight", 3) == 0) return std::nullopt;
  const std::vector<std::int64_t> depths = count_blocks(own);
  const auto in_stage = [&](std::size_t stage, std::string_view key, std::int64_t dimension) {
    const std::string name = fmt::format("layers.{}.blocks.0.{}", stage, key);
    return own.contains(name) && own.at(name).numel() > 0 ? size_of(own, name, dimension) : 0;
  };
  const std::size_t last = depths.size() - 1;
  const std::int64_t last_width = in_stage(last, "op.out_proj.weight", 0);
  const std::int64_t inner = in_stage(last, "op.out_proj.weight", 1);
  if (inner == 0) return std::nullopt;

  Architecture::Inferred inferred;
  ModelSettings& model = inferred.model;
  model.width = in_stage(0, "op.out_proj.weight", 0);
  infer_stem_and_downsampling(own, model);
  const bool has_gate = in_stage(last, "op.in_proj.weight", 0) == 2 * inner;
  const std::int64_t rank = in_stage(last, "op.dt_projs_weight", 2), hidden = in_stage(last, "mlp.fc2.weight", 1);
  const bool is_rank_auto =
      rank == (last_width + 15) / 16 && in_stage(0, "op.dt_projs_weight", 2) == (model.width + 15) / 16;
  model.options.insert({{"depths", fmt::to_string(fmt::join(depths, ","))},
                        {"state_size", std::to_string(in_stage(0, "op.A_logs", 1))},
                        {"ssm_ratio", shortest_ratio(inner, last_width)},
                        {"dt_rank", std::to_string(is_rank_auto ? 0 : rank)},
                        {"ssm_gate", fmt::to_string(has_gate)},
                        {"ssm_conv", std::to_string(in_stage(0, "op.conv2d.weight", 2))},
                        {"ssm_conv_bias", fmt::to_string(in_stage(0, "op.conv2d.bias", 0) > 0)},
                        {"mlp_ratio", shortest_ratio(hidden, last_width)}});

  inferred.assumptions = {"model.image_size=224", "model.ssm_activation=silu"};
  if (hidden > 0) inferred.assumptions.emplace_back("model.mlp_activation=gelu");
  if (has_prefix(own, "outnorm") && !has_prefix(own, "classifier.")) {
    take_backbone_of_detector(own, last, last_width, inferred.assumptions);
  }
  if (size_of(own, "classifier.head.weight", 1) > 0) model.classes = size_of(own, "classifier.head.weight", 0);
  tensors = std::move(own);
  return inferred;
}

}  // namespace keel::models::vmamba

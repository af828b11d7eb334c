#include "models/checks.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "config/stored.h"
#include "ops/registry.h"

namespace keel::models {
namespace {

std::optional<SettingProblem> check_heads(const ModelSettings& model) {
  if (model.width % model.head_size == 0) return std::nullopt;
  const std::int64_t below = model.width / model.head_size * model.head_size;
  const std::int64_t above = below + model.head_size;
  return SettingProblem{.key = "model.width",
                        .cause = fmt::format("is {}, which does not split into heads of {} (model.head_size).",
                                             model.width, model.head_size),
                        .fix = fmt::format("Use {}{}, for example: model.width={}",
                                           below > 0 ? fmt::format("{} or ", below) : "", above, above)};
}

}  // namespace

std::optional<SettingProblem> check_wkv_heads(const ModelSettings& model) {
  if (ops::find_operator("wkv7").takes_head_size(model.head_size)) return check_heads(model);
  return SettingProblem{.key = "model.head_size",
                        .cause = fmt::format("is {}, and {} has no kernel for that.", model.head_size, model.arch),
                        .fix = "Use model.head_size=32 or 64."};
}

std::optional<SettingProblem> check_built_in(const ModelSettings& model) {
  if (auto problem = model.arch == "vit" ? check_heads(model) : check_wkv_heads(model)) return problem;
  const std::vector<std::string> vits{"vit", "vit_rwkv7"};
  const std::vector<std::pair<std::string, std::vector<std::string>>> readers{
      {"model.registers", vits},
      {"model.mask_token", vits},
      {"model.class_position", vits},
      {"model.mlp", vits},
      {"model.pool", vits},
      {"model.position_resize", {"vit"}},
      {"model.norm_eps", vits},
      {"model.post_norm", {"vrwkv6"}},
      {"model.layer_scale", {"vrwkv6", "vit", "vit_rwkv7"}}};
  for (const auto& [key, names] : readers) {
    if (std::ranges::count(names, model.arch) > 0 || config::has_default({.model = model}, key)) continue;
    return SettingProblem{.key = key,
                          .cause = fmt::format("is set, but {} has no such option.", model.arch),
                          .fix = fmt::format("Remove it, or use model.arch={}.", names.front())};
  }
  return std::nullopt;
}

}  // namespace keel::models

#include "models/layer_decay.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/text.h"

namespace keel::models {

std::int64_t layer_of(std::string_view parameter, std::int64_t depth) {
  constexpr std::array<std::string_view, 6> kStem{"patch_embed", "pos_embed",       "cls_token",
                                                  "dist_token",  "register_tokens", "mask_token"};
  const std::vector<std::string> parts = split(parameter, '.');
  if (!parts.empty() && std::ranges::count(kStem, parts[0]) > 0) return 0;
  std::int64_t index = depth;
  if (parts.size() > 2 && (parts[0] == "blocks" || parts[0] == "layers")) {
    std::from_chars(parts[1].data(), parts[1].data() + parts[1].size(), index);
  }
  return std::clamp<std::int64_t>(index, 0, depth) + 1;
}

double rate_scale_of(std::string_view parameter, const Settings& settings) {
  const std::int64_t depth = settings.model.depth;
  return std::pow(settings.optimizer.layer_decay, static_cast<double>(depth + 1 - layer_of(parameter, depth)));
}

}  // namespace keel::models

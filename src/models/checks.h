// Checks of settings that several architectures need.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/settings.h"

namespace keel::models {

/// The width must split into whole heads.
std::optional<SettingProblem> check_heads(const ModelSettings& model);

/// The same, for heads that the WKV kernels take.
std::optional<SettingProblem> check_wkv_heads(const ModelSettings& model);

/// The architecture has no such options, so the keys must be at their defaults. `owner` is one that has them.
std::optional<SettingProblem> check_left_alone(const ModelSettings& model, const std::vector<std::string>& keys,
                                               std::string_view owner);

}  // namespace keel::models

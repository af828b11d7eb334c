// Checks of settings that several architectures need.
#pragma once

#include <optional>

#include "keel/settings.h"

namespace keel::models {

/// The width must split into whole heads.
std::optional<SettingProblem> check_heads(const ModelSettings& model);

/// The same, for heads that the WKV kernels take.
std::optional<SettingProblem> check_wkv_heads(const ModelSettings& model);

/// For architectures that have neither post-norm nor layer scale.
std::optional<SettingProblem> check_plain_residuals(const ModelSettings& model);

}  // namespace keel::models

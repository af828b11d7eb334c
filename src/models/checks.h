// The check of the settings that the built-in architectures share.
#pragma once

#include <optional>

#include "keel/settings.h"

namespace keel::models {

/// Finds a head size that the WKV kernels do not take, or a width that does not split into whole heads.
std::optional<SettingProblem> check_wkv_heads(const ModelSettings& model);

/// Finds heads that do not suit model.arch, or a key that is set although only other architectures read it.
std::optional<SettingProblem> check_built_in(const ModelSettings& model);

}  // namespace keel::models

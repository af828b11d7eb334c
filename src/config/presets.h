// The files of configs/, as compiled into the program.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::config {

inline constexpr std::string_view kDefaultPreset = "vrwkv7_tiny";

std::optional<std::string_view> preset_text(std::string_view name);
std::vector<std::string> preset_names();

}  // namespace keel::config

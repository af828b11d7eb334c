#pragma once

#include <filesystem>
#include <string_view>

#include "core/files.h"

namespace keel::config {

inline constexpr std::string_view kHubPrefix = "hf:";

/// Whether the text stands for a model on the Hugging Face hub. A file of that name in `folder` wins.
inline bool is_hub_name(std::string_view text, const std::filesystem::path& folder = {}) {
  return text.starts_with(kHubPrefix) && !path_exists(folder / text);
}

}  // namespace keel::config

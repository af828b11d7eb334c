// Finds the user's cache folder.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <utility>

namespace keel {

/// Where Keel keeps what it can make again. None if the user has no home.
inline std::optional<std::filesystem::path> user_cache_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, std::pair{"HOME", ".cache"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder == '/') return std::filesystem::path(folder) / below / "keel";
  }
  return std::nullopt;
}

}  // namespace keel

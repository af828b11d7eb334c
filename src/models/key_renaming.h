// Gives the tensors of a state dict other keys.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "keel/weights.h"

namespace keel::models {

/// Pairs of an old and a new part of a key.
using Renamings = std::initializer_list<std::pair<std::string_view, std::string_view>>;

/// A tensor whose new name is taken keeps its old one, so that loading complains of it.
void rename_each(NamedTensors& tensors, const auto& new_name) {
  for (const auto& [key, tensor] : NamedTensors(tensors)) {
    if (tensors.emplace(new_name(key), tensor).second) tensors.erase(key);
  }
}

/// Applies the first of the renamings with which a key begins.
inline void rename_beginnings(NamedTensors& tensors, Renamings renamings) {
  rename_each(tensors, [&](const std::string& key) {
    const auto* const found =
        std::ranges::find_if(renamings, [&](const auto& pair) { return key.starts_with(pair.first); });
    return found == renamings.end() ? key : std::string(found->second) + key.substr(found->first.size());
  });
}

/// Applies the first of the renamings that occurs anywhere in a key that begins with `prefix`.
inline void rename_within(NamedTensors& tensors, std::string_view prefix, Renamings renamings) {
  rename_each(tensors, [&](std::string key) {
    for (const auto& [from, to] : renamings) {
      const std::size_t place = key.starts_with(prefix) ? key.find(from) : std::string::npos;
      if (place != std::string::npos) return key.replace(place, from.size(), to);
    }
    return key;
  });
}

}  // namespace keel::models

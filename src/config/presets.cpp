#include "config/presets.h"

#include <map>

namespace keel::config {
namespace {

const std::map<std::string_view, std::string_view>& presets() {
  static const std::map<std::string_view, std::string_view> texts{
#include "presets.inc"
  };
  return texts;
}

}  // namespace

std::optional<std::string_view> preset_text(std::string_view name) {
  const auto found = presets().find(name);
  return found == presets().end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : presets()) names.emplace_back(name);
  return names;
}

}  // namespace keel::config

#include "weights/hub/name.h"

#include <algorithm>
#include <cctype>

#include "config/hub_name.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::weights {
namespace {

bool is_hub_word(const std::string& word) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !word.empty() && word.size() <= 96 && !word.starts_with('.') && std::ranges::all_of(word, allowed);
}

}  // namespace

HubName::HubName(std::string_view typed) : text(typed) {
  typed.remove_prefix(std::min(typed.size(), config::kHubPrefix.size()));
  const std::size_t sign = typed.find('@');
  repository = typed.substr(0, sign);
  if (sign != std::string_view::npos) revision = typed.substr(sign + 1);
  const std::vector<std::string> parts = split(repository, '/');
  // In the cache, two hyphens stand for the slash.
  if (parts.size() != 2 || !std::ranges::all_of(parts, is_hub_word) || repository.find("--") != std::string::npos ||
      !std::ranges::all_of(split(revision, '/'), is_hub_word)) {
    throw InputError(excerpt(text) + " is not the name of a model on the hub.",
                     "Write hf:OWNER/NAME or hf:OWNER/NAME@REVISION, as in hf:facebook/dinov2-small.");
  }
}

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace keel::weights

#include "config/value.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "core/files.h"
#include "core/text.h"

namespace keel::config {
namespace {

template <class Number>
std::optional<Number> parse_whole_text(std::string_view text) {
  std::string digits(trim(text));
  if (digits.starts_with('_') || digits.starts_with("+-")) return std::nullopt;
  if (digits.starts_with('+')) digits.erase(0, 1);
  std::erase(digits, '_');
  Number number{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

/// The units of a size, from the largest down.
constexpr std::array<std::pair<std::string_view, std::int64_t>, 9> kByteUnits{{{"TiB", 1LL << 40},
                                                                               {"TB", 1'000'000'000'000},
                                                                               {"GiB", 1LL << 30},
                                                                               {"GB", 1'000'000'000},
                                                                               {"MiB", 1LL << 20},
                                                                               {"MB", 1'000'000},
                                                                               {"KiB", 1LL << 10},
                                                                               {"kB", 1'000},
                                                                               {"B", 1}}};

}  // namespace

std::string RawValue::text() const {
  if (is_list) return "[" + list_some(items, items.size()) + "]";
  return items.empty() ? "null" : items.front();
}

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  const auto number = parse_whole_text<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  if (const auto integer = parse_whole_text<std::int64_t>(text)) return integer;
  const auto number = parse_number(text);
  if (!number || *number != std::floor(*number) || std::abs(*number) > 0x1.0p53) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

std::optional<std::int64_t> parse_bytes(std::string_view text) {
  const std::string typed = lowercase(trim(text));
  const std::size_t digits = typed.find_last_not_of("bikmgt") + 1;
  const auto number = parse_number(typed.substr(0, digits));
  const std::string suffix = digits < typed.size() ? typed.substr(digits) : "b";
  const auto* const unit = std::ranges::find_if(kByteUnits, [&](const auto& item) {
    const std::string name = lowercase(item.first);
    return name == suffix || (name.ends_with("ib") && name.starts_with(suffix));
  });
  if (!number || unit == kByteUnits.end()) return std::nullopt;
  const double bytes = *number * static_cast<double>(unit->second);
  return bytes >= 1 && bytes <= 0x1.0p53 ? std::optional<std::int64_t>(std::llround(bytes)) : std::nullopt;
}

std::string exact_bytes(std::int64_t bytes) {
  const auto& [name, unit] =
      *std::ranges::find_if(kByteUnits, [&](const auto& item) { return bytes % item.second == 0; });
  return std::to_string(bytes / unit) + std::string(name);
}

std::vector<std::string> list_items(const RawValue& value) {
  if (value.is_list || value.is_null()) return value.items;
  std::string_view text = trim(value.items.front());
  if ((text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'))) {
    text = text.substr(1, text.size() - 2);
  }
  std::vector<std::string> items = split(text, ',');
  for (std::string& item : items) item = std::string(trim(item));
  if (items.back().empty()) items.pop_back();  // an empty list, or a trailing comma
  return items;
}

std::filesystem::path resolve_path(std::string_view text, const std::filesystem::path& folder) {
  std::filesystem::path path = folder / text;
  const char* home = std::getenv("HOME");
  if (home != nullptr && (text == "~" || text.starts_with("~/"))) path = home + std::string(text.substr(1));
  path = std::filesystem::absolute(path);

  // Behind a link, ".." is not the folder written before it, so only the file system can take it out.
  std::filesystem::path clean;
  for (const auto& part : path) {
    std::error_code ignored;
    if (part == ".." && !std::filesystem::is_symlink(clean, ignored) && clean.filename() != "..") {
      clean = clean.parent_path();
    } else if (part != "." && !part.empty()) {
      clean /= part;
    }
  }
  return clean;
}

bool is_hub_name(std::string_view text, const std::filesystem::path& folder) {
  return text.starts_with(kHubPrefix) && !path_exists(folder / text);
}

}  // namespace keel::config

#include "config/value.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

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

}  // namespace keel::config

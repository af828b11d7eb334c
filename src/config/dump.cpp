#include "config/dump.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "config/keys.h"
#include "core/json.h"

namespace keel::config {
namespace {

std::string yaml_string(const std::string& text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '/' || c == '.' || c == '-';
  };
  const bool starts_plain = !text.empty() && (text[0] == '/' || std::isalpha(static_cast<unsigned char>(text[0])) != 0);
  if (starts_plain && std::ranges::all_of(text, plain)) return text;
  // Bytes above ASCII pass through, so that a path that is not UTF-8 still names the same file.
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    const bool escape = c < 0x20 || c == 0x7f || c == '"' || c == '\\';
    quoted += escape ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return quoted + "\"";
}

std::string yaml_scalar(const Json& value) {
  if (value.is_string()) return yaml_string(value.get<std::string>());
  std::string text = value.dump();
  // To YAML 1.1 readers such as PyYAML, 5e-07 is a string and 5.0e-07 a number.
  if (value.is_number_float() && text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
  return text;
}

std::string yaml_value(const Json& value) {
  if (!value.is_array()) return yaml_scalar(value);
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(yaml_scalar(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

}  // namespace

std::string to_yaml(const Settings& settings, std::string_view left_out) {
  std::string text;
  std::string open_section;
  for (const Key& key : all_keys()) {
    if (key.name == left_out || !key.applies_to(settings)) continue;
    const std::size_t dot = key.name.find('.');
    const std::string section = dot == std::string::npos ? "" : key.name.substr(0, dot);
    if (section != open_section) text += section + ":\n";
    open_section = section;
    text +=
        fmt::format("{}{}: {}\n", section.empty() ? "" : "  ", key.name.substr(dot + 1), yaml_value(key.get(settings)));
  }
  return text;
}

std::string describe_keys() {
  std::string text = "base\n    A file or a preset to start from, or a list of them; later wins. In files only.\n";
  for (const Key& key : all_keys()) {
    text += fmt::format("{} = {}\n    {}.\n    Takes {}.\n", key.name, yaml_value(key.default_value()), key.help,
                        key.expected);
  }
  return text;
}

std::string describe_keys_as_json() {
  std::string text;
  for (const Key& key : all_keys()) {
    text +=
        to_line({{"key", key.name}, {"default", key.default_value()}, {"help", key.help}, {"takes", key.expected}}) +
        "\n";
  }
  return text;
}

}  // namespace keel::config

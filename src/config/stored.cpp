#include "config/stored.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "config/keys.h"
#include "core/json.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::config {
namespace {

RawValue to_raw(const nlohmann::json& value) {
  const auto text = [](const nlohmann::json& item) { return item.is_string() ? item.get<std::string>() : item.dump(); };
  if (value.is_null()) return {};
  if (!value.is_array()) return {.items = {text(value)}};
  RawValue list{.is_list = true};
  for (const auto& item : value) list.items.push_back(text(item));
  return list;
}

std::string pointer_to(const std::string& key) {
  std::string pointer = "/" + key;
  std::ranges::replace(pointer, '.', '/');
  return pointer;
}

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

/// The values with which Keel behaves as it did before it had each key.
Settings before_the_keys() {
  return {.data = {.exif = false, .fit = "crop", .alpha = "ignore", .levels = {0, 65535}},
          .augment = {.rand_augment = std::nullopt,
                      .color_jitter = 0,
                      .erase = 0,
                      .mixup = 0,
                      .cutmix = 0,
                      .relative_aspect = false}};
}

}  // namespace

std::vector<std::string> key_names() {
  std::vector<std::string> names;
  for (const Key& key : all_keys()) {
    if (std::ranges::count(names, key.name) == 0) names.push_back(key.name);
  }
  return names;
}

std::string to_stored(const Settings& settings, const std::vector<std::string>& keys) {
  Json tree = Json::object();
  for (const std::string& name : keys) {
    const Key& key = *find_key(name, settings.model.arch);
    if (key.applies_to(settings)) tree[Json::json_pointer(pointer_to(name))] = key.get(settings);
  }
  return to_line(tree);
}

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

std::string describe_keys(bool as_json) {
  std::string text = "base\n    A file or a preset to start from, or a list of them; later wins. In files only.\n";
  std::string lines;
  for (const Key& key : all_keys()) {
    const Json value = key.default_value();
    text += fmt::format("{} = {}\n    {}.\n    Takes {}.\n", key.name, yaml_value(value), key.help, key.expected);
    lines += to_line({{"key", key.name}, {"default", value}, {"help", key.help}, {"takes", key.expected}}) + "\n";
  }
  return as_json ? lines : text;
}

std::optional<RawValue> stored_value(const nlohmann::json& tree, std::string_view key) {
  const nlohmann::json::json_pointer pointer(pointer_to(std::string(key)));
  return tree.contains(pointer) ? std::optional(to_raw(tree.at(pointer))) : std::nullopt;
}

Settings from_stored(std::string_view text, const std::string& file, Settings defaults) {
  const std::string fix = "Use the Keel that wrote the file, or a later one.";
  const nlohmann::json tree = parse_json(text);
  if (!tree.is_object()) throw InputError(fmt::format("the settings in {} are not a JSON object.", file), fix);
  for (const Key& key : all_keys()) {
    const std::optional<RawValue> value = stored_value(tree, key.name);
    if (value && key.applies_to(defaults) && !key.set(defaults, *value)) {
      throw InputError(fmt::format("{} in {} is {}, not {}.", key.name, file, excerpt(value->text()), key.expected),
                       fix);
    }
  }
  return defaults;
}

Settings from_stored(std::string_view text, const std::string& file) {
  return from_stored(text, file, before_the_keys());
}

std::vector<std::string> keys_of_plain_augmentation(const Settings& settings) {
  std::vector<std::string> keys{"augment.rand_augment", "augment.color_jitter", "augment.erase", "augment.mixup",
                                "augment.cutmix"};
  std::erase_if(keys, [&](const auto& key) { return !changes_to_result(before_the_keys(), settings, {key}).empty(); });
  return keys;
}

std::vector<std::string> keys_of_architecture() {
  std::vector<std::string> keys{
      "model.arch",           "model.image_size",   "model.patch_size",   "model.width",
      "model.depth",          "model.head_size",    "model.key_norm",     "model.post_norm",
      "model.layer_scale",    "model.classes",      "model.registers",    "model.mask_token",
      "model.class_position", "model.mlp",          "model.pool",         "model.position_resize",
      "model.norm_eps",       "model.mlp_width",    "model.class_token",  "model.pre_norm",
      "model.positions",      "model.rope_periods", "model.without_bias", "model.partial_patches",
      "model.multi_label"};
  std::ranges::copy_if(key_names(), std::back_inserter(keys),
                       [](const auto& name) { return find_key(name)->option.has_value(); });
  return keys;
}

std::vector<std::string> keys_of_weights() {
  std::vector<std::string> keys = keys_of_architecture();
  keys.insert(keys.end(), {"data.crop_ratio", "data.fit", "data.interpolation", "data.mean", "data.std", "data.exif",
                           "data.alpha", "data.levels", "data.crop_rounding"});
  return keys;
}

bool has_default(const Settings& settings, const std::string& name) {
  const Key& key = *find_key(name, settings.model.arch);
  return !key.applies_to(settings) || key.get(settings) == key.default_value();
}

std::vector<std::string> changes_to_result(const Settings& before, const Settings& after,
                                           const std::vector<std::string>& keys) {
  std::vector<std::string> changes;
  for (const std::string& name : keys) {
    const Key& key = *find_key(name, after.model.arch);
    const std::string old_value = to_line(key.get(before));
    const std::string new_value = to_line(key.get(after));
    if (key.neutral || old_value == new_value) continue;
    changes.push_back(fmt::format("{} was {}, is {}", key.name, old_value, new_value));
  }
  return changes;
}

}  // namespace keel::config

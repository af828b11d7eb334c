#include "config/keys.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <type_traits>

#include "config/fields.h"
#include "config/hub_name.h"
#include "core/json.h"
#include "core/text.h"

namespace keel::config {
namespace {

bool in_bounds(double x, const Rule& rule) {
  return (!rule.min || x >= *rule.min) && (!rule.above || x > *rule.above) && (!rule.max || x <= *rule.max) &&
         (!rule.below || x < *rule.below);
}

std::string bounds_text(const Rule& rule) {
  if (rule.min && rule.max) return fmt::format(" from {} to {}", *rule.min, *rule.max);
  std::vector<std::string> parts;
  if (rule.min) parts.push_back(fmt::format(" of at least {}", *rule.min));
  if (rule.above) parts.push_back(fmt::format(" above {}", *rule.above));
  if (rule.max) parts.push_back(fmt::format(" at most {}", *rule.max));
  if (rule.below) parts.push_back(fmt::format(" below {}", *rule.below));
  return fmt::format("{}", fmt::join(parts, " and"));
}

template <class Number>
std::optional<Number> bounded(std::optional<Number> number, const Rule& rule) {
  return number && in_bounds(static_cast<double>(*number), rule) ? number : std::nullopt;
}

/// How one type of setting is read, described and written.
template <class T>
struct Codec;

template <class T>
struct PlainJson {
  static Json write(const T& value, const Rule& /*rule*/) { return value; }
};

template <>
struct Codec<bool> : PlainJson<bool> {
  static std::optional<bool> read(const RawValue& raw, const Rule& /*rule*/) { return parse_bool(raw.text()); }
  static std::string describe(const Rule& /*rule*/) { return "true or false"; }
};

template <>
struct Codec<std::int64_t> : PlainJson<std::int64_t> {
  static auto read(const RawValue& raw, const Rule& rule) { return bounded(parse_integer(raw.text()), rule); }
  static std::string describe(const Rule& rule) { return "a whole number" + bounds_text(rule); }
};

template <>
struct Codec<double> : PlainJson<double> {
  static auto read(const RawValue& raw, const Rule& rule) { return bounded(parse_number(raw.text()), rule); }
  static std::string describe(const Rule& rule) { return "a number" + bounds_text(rule); }
};

/// Names, in any case. A list of them is joined by commas.
template <>
struct Codec<std::string> : PlainJson<std::string> {
  static std::optional<std::string> read(const RawValue& raw, const Rule& rule) {
    std::string name = lowercase(fmt::format("{}", fmt::join(list_items(raw), ",")));
    const bool allowed = rule.one_of.empty() || std::ranges::find(rule.one_of, name) != rule.one_of.end();
    return allowed && !name.empty() ? std::optional(name) : std::nullopt;
  }
  static std::string describe(const Rule& rule) {
    return rule.one_of.empty() ? "a name" : fmt::format("one of {}", fmt::join(rule.one_of, ", "));
  }
};

template <>
struct Codec<std::filesystem::path> {
  static std::optional<std::filesystem::path> read(const RawValue& raw, const Rule& /*rule*/) {
    if (raw.is_list || raw.text().find('\0') != std::string::npos) return std::nullopt;
    const bool is_name = raw.text() == kSynthetic || is_hub_name(raw.text(), raw.folder);
    return is_name ? std::filesystem::path(raw.text()) : resolve_path(raw.text(), raw.folder);
  }
  static std::string describe(const Rule& /*rule*/) { return "a path"; }
  static Json write(const std::filesystem::path& path, const Rule& /*rule*/) { return path.string(); }
};

template <>
struct Codec<ImageSize> {
  static std::optional<ImageSize> read(const RawValue& raw, const Rule& rule) {
    auto items = list_items(raw);
    if (items.size() == 1) items = split(lowercase(items.front()), 'x');
    if (items.empty() || items.size() > 2) return std::nullopt;
    const auto height = bounded(parse_integer(items.front()), rule);
    const auto width = bounded(parse_integer(items.back()), rule);
    return height && width ? std::optional(ImageSize{.height = *height, .width = *width}) : std::nullopt;
  }
  static std::string describe(const Rule& rule) { return "one or two whole numbers" + bounds_text(rule); }
  static Json write(ImageSize size, const Rule& /*rule*/) {
    return size.height == size.width ? Json(size.height) : Json::array({size.height, size.width});
  }
};

template <>
struct Codec<ByteSize> {
  static std::optional<ByteSize> read(const RawValue& raw, const Rule& /*rule*/) {
    const auto bytes = parse_bytes(raw.text());
    return bytes ? std::optional(ByteSize{*bytes}) : std::nullopt;
  }
  static std::string describe(const Rule& /*rule*/) { return "a size such as 4GiB, 512MiB or 1.5GB"; }
  static Json write(ByteSize size, const Rule& /*rule*/) { return exact_bytes(size.bytes); }
};

template <>
struct Codec<std::vector<double>> : PlainJson<std::vector<double>> {
  static std::optional<std::vector<double>> read(const RawValue& raw, const Rule& rule) {
    std::vector<double> numbers;
    for (const std::string& item : list_items(raw)) {
      const auto number = bounded(parse_number(item), rule);
      if (!number) return std::nullopt;
      numbers.push_back(*number);
    }
    return numbers;
  }
  static std::string describe(const Rule& rule) { return "a list of numbers" + bounds_text(rule); }
};

/// Three numbers are one per colour, so a single one may stand for all.
template <std::size_t N>
struct Codec<std::array<double, N>> : PlainJson<std::array<double, N>> {
  static std::optional<std::array<double, N>> read(const RawValue& raw, const Rule& rule) {
    auto numbers = Codec<std::vector<double>>::read(raw, rule).value_or(std::vector<double>());
    if (N == 3 && numbers.size() == 1) numbers.resize(N, double{numbers.front()});
    if (numbers.size() != N) return std::nullopt;
    std::array<double, N> result{};
    std::ranges::copy(numbers, result.begin());
    return result;
  }
  static std::string describe(const Rule& rule) { return fmt::format("a list of {} numbers{}", N, bounds_text(rule)); }
};

template <class T>
struct Codec<std::optional<T>> {
  static std::optional<std::optional<T>> read(const RawValue& raw, const Rule& rule) {
    using Result = std::optional<std::optional<T>>;
    const std::string word = lowercase(trim(raw.text()));
    // Python's None, YAML's nulls and nothing at all; but to a path, a ~ in quotes is the home folder.
    const bool tilde = word == "~" && !std::is_same_v<T, std::filesystem::path>;
    if (word.empty() || word == "null" || word == "none" || word == rule.unset || tilde) return Result(std::in_place);
    const auto value = Codec<T>::read(raw, rule);
    return value ? Result(std::in_place, value) : Result();
  }
  static std::string describe(const Rule& rule) {
    return fmt::format("{}, or {}", Codec<T>::describe(rule), rule.unset);
  }
  static Json write(const std::optional<T>& value, const Rule& rule) {
    if (value) return Codec<T>::write(*value, rule);
    return rule.unset == "null" ? Json() : Json(rule.unset);
  }
};

std::vector<Key> collect_keys() {
  std::vector<Key> keys;
  const Settings defaults;
  for_each_field(defaults, [&]<class T>(const std::string& name, const T&, const char* help, const Rule& rule) {
    keys.push_back({.name = name, .help = help, .expected = Codec<T>::describe(rule), .neutral = rule.neutral});
  });
  return keys;
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

bool Key::set(Settings& settings, const RawValue& raw) const {
  bool accepted = false;
  for_each_field(settings, [&]<class T>(const std::string& key, T& field, const char*, const Rule& rule) {
    if (key != name) return;
    const auto value = Codec<T>::read(raw, rule);
    if (value) field = *value;
    accepted = value.has_value();
  });
  return accepted;
}

Json Key::get(const Settings& settings) const {
  Json value;
  for_each_field(settings, [&]<class T>(const std::string& key, const T& field, const char*, const Rule& rule) {
    if (key == name) value = Codec<T>::write(field, rule);
  });
  return value;
}

std::string Key::text(const Settings& settings) const {
  const Json value = get(settings);
  return value.is_string() ? value.get<std::string>() : to_line(value);
}

const std::vector<Key>& all_keys() {
  static const std::vector<Key> keys = collect_keys();
  return keys;
}

const Key* find_key(std::string_view name) {
  const auto found = std::ranges::find(all_keys(), name, &Key::name);
  return found == all_keys().end() ? nullptr : &*found;
}

bool is_among(std::string_view key, const std::vector<std::string>& names) {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return name.ends_with('.') ? key.starts_with(name) : key == name; });
}

bool is_section(std::string_view name) {
  const std::string prefix = std::string(name) + ".";
  return std::ranges::any_of(all_keys(), [&](const Key& key) { return key.name.starts_with(prefix); });
}

std::string suggest_key(std::string_view name) {
  std::vector<std::string> names{"base"};
  std::vector<std::string> endings;
  for (const Key& key : all_keys()) {
    names.push_back(key.name);
    endings.emplace_back(last_part(key.name));
  }
  const auto ending_in = [&](std::string_view ending) {
    std::vector<std::string> matches = names;
    std::erase_if(matches, [&](const std::string& candidate) { return last_part(candidate) != ending; });
    return matches;
  };

  std::vector<std::string> guesses = ending_in(last_part(name));  // the right key in the wrong section
  if (guesses.size() != 1) {
    if (const auto close = nearest(name, names)) {
      guesses = {*close};
    } else if (const auto ending = nearest(last_part(name), endings)) {
      guesses = ending_in(*ending);
    }
  }
  const std::string_view list = "`keel config --keys` lists all keys.";
  return guesses.empty() ? std::string(list) : fmt::format("Did you mean {}? {}", fmt::join(guesses, " or "), list);
}

}  // namespace keel::config

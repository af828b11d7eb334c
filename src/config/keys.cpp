#include "config/keys.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <type_traits>

#include "core/files.h"
#include "core/json.h"
#include "core/text.h"
#include "keel/error.h"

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

template <class T>
constexpr bool kIsOptional = requires(T value) { value.has_value(); };
template <class T>
constexpr bool kIsNumber = std::is_same_v<T, std::int64_t> || std::is_same_v<T, double>;

// Each type of setting has a `read`, which is false for a value that breaks the rule, a `describe` and a `write`.

bool read(const RawValue& raw, const Rule& /*rule*/, bool& value) {
  const auto parsed = parse_bool(raw.text());
  value = parsed.value_or(false);
  return parsed.has_value();
}

template <class Number>
  requires kIsNumber<Number>
bool read(const RawValue& raw, const Rule& rule, Number& value) {
  std::optional<Number> parsed;
  if constexpr (std::is_same_v<Number, double>) {
    parsed = parse_number(raw.text());
  } else {
    parsed = parse_integer(raw.text());
  }
  value = parsed.value_or(0);
  return parsed && in_bounds(static_cast<double>(value), rule);
}

/// Names may be in any case. A list of them is joined by commas.
bool read(const RawValue& raw, const Rule& rule, std::string& name) {
  name = lowercase(fmt::format("{}", fmt::join(list_items(raw), ",")));
  return !name.empty() && (rule.one_of.empty() || std::ranges::count(rule.one_of, name) > 0);
}

bool read(const RawValue& raw, const Rule& /*rule*/, fs::path& path) {
  if (raw.is_list || raw.text().find('\0') != std::string::npos) return false;
  const bool is_name = raw.text() == kSynthetic || is_hub_name(raw.text(), raw.folder);
  path = is_name ? fs::path(raw.text()) : resolve_path(raw.text(), raw.folder);
  return true;
}

bool read(const RawValue& raw, const Rule& rule, ImageSize& size) {
  auto items = list_items(raw);
  if (items.size() == 1) items = split(lowercase(items.front()), 'x');
  return !items.empty() && items.size() <= 2 && read({{items.front()}}, rule, size.height) &&
         read({{items.back()}}, rule, size.width);
}

bool read(const RawValue& raw, const Rule& /*rule*/, ByteSize& size) {
  size.bytes = parse_bytes(raw.text()).value_or(0);
  return size.bytes > 0;
}

template <class Number>
bool read(const RawValue& raw, const Rule& rule, std::vector<Number>& list) {
  return std::ranges::all_of(list_items(raw),
                             [&](const std::string& item) { return read({{item}}, rule, list.emplace_back()); });
}

template <std::size_t N>
bool read(const RawValue& raw, const Rule& rule, std::array<double, N>& values) {
  std::vector<double> list;
  if (!read(raw, rule, list)) return false;
  if (N == 3 && list.size() == 1) list.resize(N, double{list.front()});  // one number for all three colours
  if (list.size() == N) std::ranges::copy(list, values.begin());
  return list.size() == N;
}

template <class T>
bool read(const RawValue& raw, const Rule& rule, std::optional<T>& value) {
  const std::string word = lowercase(trim(raw.text()));
  // Python's None, YAML's nulls and nothing at all; but to a path, a ~ in quotes is the home folder.
  const bool tilde = word == "~" && !std::is_same_v<T, fs::path>;
  if (word.empty() || word == "null" || word == "none" || word == rule.unset || tilde) return true;
  return read(raw, rule, value.emplace());
}

/// Leaves `field` as it is if the value is refused.
template <class T>
bool read_into(const RawValue& raw, const Rule& rule, T& field) {
  T value{};
  if (!read(raw, rule, value)) return false;
  field = std::move(value);
  return true;
}

template <class T>
std::string describe(const Rule& rule) {
  const std::string bounds = bounds_text(rule);
  if (std::is_same_v<T, bool>) return "true or false";
  if (std::is_same_v<T, std::int64_t>) return "a whole number" + bounds;
  if (std::is_same_v<T, double>) return "a number" + bounds;
  if (std::is_same_v<T, fs::path>) return "a path";
  if (std::is_same_v<T, ImageSize>) return "one or two whole numbers" + bounds;
  if (std::is_same_v<T, ByteSize>) return "a size such as 4GiB, 512MiB or 1.5GB";
  if (std::is_same_v<T, std::vector<std::int64_t>>) return "a list of whole numbers" + bounds;
  if (std::is_same_v<T, std::vector<double>>) return "a list of numbers" + bounds;
  if constexpr (requires { std::tuple_size<T>::value; }) {
    return fmt::format("a list of {} numbers{}", std::tuple_size_v<T>, bounds);
  } else if constexpr (kIsOptional<T>) {
    return fmt::format("{}, or {}", describe<typename T::value_type>(rule), rule.unset);
  } else {
    return rule.one_of.empty() ? "a name" : fmt::format("one of {}", fmt::join(rule.one_of, ", "));
  }
}

Json write(const auto& value) { return value; }
Json write(const fs::path& path) { return path.string(); }
Json write(ByteSize size) { return exact_bytes(size.bytes); }
Json write(ImageSize size) { return size.height == size.width ? Json(size.height) : Json{size.height, size.width}; }
Json write(const OptionValue& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

/// Calls visit(dotted name, value, help, rule) for each setting of keel/settings.h.
void for_each_field(auto& settings, const auto& visit) {
  const auto visit_section = [&](const std::string& prefix, auto& section) {
    section.fields(section, [&](const char* name, auto& value, const char* help, const Rule& rule) {
      visit(prefix + name, value, help, rule);
    });
  };
  visit_section("", settings);
  Settings::sections(settings,
                     [&](const char* name, auto& section) { visit_section(std::string(name) + ".", section); });
}

template <class T>
Key make_key_for(const std::string& name, const T& /*value*/, const std::string& help, const Rule& rule) {
  Key key{.name = name,
          .help = help,
          .expected = describe<T>(rule),
          .neutral = rule.neutral,
          .choices = {rule.one_of.begin(), rule.one_of.end()},
          .is_path = std::is_same_v<T, std::optional<fs::path>>};
  if (std::is_same_v<T, bool>) key.choices = {"true", "false"};
  if (kIsOptional<T> && !key.is_path) key.choices.emplace_back(rule.unset);
  return key;
}

std::vector<Key>& key_table() {
  static std::vector<Key> keys = [] {
    std::vector<Key> declared;
    const Settings defaults;
    for_each_field(defaults, [&](const auto&... field) { declared.push_back(make_key_for(field...)); });
    return declared;
  }();
  return keys;
}

/// Returns nothing if the text breaks the option's rule.
std::optional<OptionValue> read_option(const Option& option, const std::string& text) {
  OptionValue value = option.default_value;
  const bool is_valid = std::visit([&](auto& held) { return read_into({{text}}, option.rule, held); }, value);
  return is_valid ? std::optional(value) : std::nullopt;
}

/// Null unless model.arch declares an option of that name.
const Option* own_option(const ModelSettings& model, const std::string& name) {
  const Key* key = find_key("model." + name, model.arch);
  return key != nullptr && key->option && key->arch == model.arch ? &*key->option : nullptr;
}

std::string as_typed(const Json& value) { return value.is_string() ? value.get<std::string>() : to_line(value); }

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

bool Key::set(Settings& settings, const RawValue& raw) const {
  if (option) {
    if (!read_option(*option, raw.text())) return false;
    settings.model.options[option->name] = raw.text();
    return true;
  }
  bool accepted = false;
  for_each_field(settings, [&](const std::string& key, auto& field, const char*, const Rule& rule) {
    if (key == name) accepted = read_into(raw, rule, field);
  });
  return accepted;
}

Json Key::get(const Settings& settings) const {
  Json value;
  if (const Option* own = option ? own_option(settings.model, option->name) : nullptr) {
    const auto given = settings.model.options.find(own->name);
    if (given == settings.model.options.end()) return write(own->default_value);
    return write(read_option(*own, given->second).value_or(given->second));  // check_options reports a bad one
  }
  for_each_field(settings, [&]<class T>(const std::string& key, const T& field, const char*, const Rule& rule) {
    if (key != name) return;
    if constexpr (kIsOptional<T>) {
      if (field || rule.unset != "null") value = field ? write(*field) : Json(rule.unset);
    } else {
      value = write(field);
    }
  });
  return value;
}

Json Key::default_value() const { return option ? write(option->default_value) : get({}); }

std::string Key::text(const Settings& settings) const { return as_typed(get(settings)); }

const std::vector<Key>& all_keys() { return key_table(); }

const Key* find_key(std::string_view name, std::string_view arch) {
  const Key* found = nullptr;
  for (const Key& key : all_keys()) {
    if (key.name == name && (found == nullptr || key.arch == arch)) found = &key;
  }
  return found;
}

bool set_key(Settings& settings, std::string_view name, const RawValue& raw) {
  return std::ranges::any_of(all_keys(), [&](const Key& key) { return key.name == name && key.set(settings, raw); });
}

void declare_option(const std::string& arch, const Option& option) {
  const auto describe_as_key = [&](const auto& value) {
    return make_key_for("model." + option.name, value, arch + ": " + option.help, option.rule);
  };
  Key key = std::visit(describe_as_key, option.default_value);
  key.arch = arch;
  key.option = option;
  const Key* other = find_key(key.name, arch);
  const bool is_taken = other != nullptr && (!other->option || other->arch == arch);
  if (is_taken || option.name.empty() ||
      option.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    throw Error(fmt::format("the backbone {} cannot declare the key {}.", arch, excerpt(key.name)),
                "Choose a name of lower-case letters, digits and underscores that no other key of it has.");
  }
  if (read_option(option, as_typed(key.default_value())) != option.default_value) {
    throw Error(fmt::format("the default of {} in the backbone {} breaks its own rule.", key.name, arch),
                fmt::format("Give {}, with any letters in lower case.", key.expected));
  }
  const auto after_model = [](const Key& next) { return next.name.starts_with("data."); };
  key_table().insert(std::ranges::find_if(key_table(), after_model), std::move(key));
}

std::optional<SettingProblem> check_options(const ModelSettings& model) {
  for (const auto& [name, text] : model.options) {
    const Option* own = own_option(model, name);
    const Key* key = find_key("model." + name, model.arch);
    if (own == nullptr) {
      std::vector<std::string> owners;
      for (const Key& other : all_keys()) {
        if (other.option && other.option->name == name) owners.push_back("model.arch=" + other.arch);
      }
      return SettingProblem{
          "model." + name, fmt::format("is set, but {} has no such option.", model.arch),
          owners.empty() ? "Remove it." : fmt::format("Remove it, or use {}.", fmt::join(owners, " or "))};
    }
    if (!read_option(*own, text)) {
      return SettingProblem{key->name, fmt::format("cannot be {} in {}.", excerpt(text), model.arch),
                            fmt::format("Give {}.", key->expected)};
    }
  }
  return std::nullopt;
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

keel::OptionValue keel::ModelSettings::option_value(const std::string& name) const {
  const Option* own = config::own_option(*this, name);
  const auto given = options.find(name);
  if (own != nullptr && given == options.end()) return own->default_value;
  if (auto value = own != nullptr ? config::read_option(*own, given->second) : std::nullopt) return *std::move(value);
  throw Error(fmt::format("the backbone {} has no valid option {}.", arch, excerpt(name)),
              "Declare it in Architecture::options, and give it a value that its rule allows.");
}

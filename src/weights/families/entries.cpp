#include "weights/families/entries.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "config/keys.h"
#include "config/stored.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::weights {
namespace {

std::string shown(const Note& value) { return excerpt(value.is_string() ? value.get<std::string>() : to_line(value)); }

}  // namespace

Entries::Entries(const Note& object, std::string name, std::string file, std::string remedy)
    : name_(std::move(name)), file_(std::move(file)), remedy_(std::move(remedy)) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_null()) continue;
    object_[key] = value;
    unread_.insert(key);
  }
}

Note Entries::read(const std::string& key) {
  unread_.erase(key);
  return object_.value(key, Note());
}

Entries Entries::within(const std::string& key) {
  const Note nested = read(key);
  if (!nested.is_null() && !nested.is_object()) refuse(key, "which is not an object");
  return {nested, fmt::format("{} in {}", key, name_), file_, remedy_};
}

void Entries::set_defaults(const Note& defaults) {
  for (const auto& [key, value] : defaults.items()) object_.emplace(key, value);
}

void Entries::ignore(std::string_view keys) {
  for (const std::string& key : split(keys, ' ')) unread_.erase(key);
}

void Entries::require(const std::string& key, const Note& expected) {
  const Note value = read(key);
  if (!value.is_null() && value != expected) refuse(key, "and Keel's model for these tensors has " + shown(expected));
}

void Entries::refuse(const std::string& key, std::string_view why) const {
  throw InputError(
      fmt::format("Keel would get other results from {} than its own code: {}, {}.", file_, quote(key), why),
      fmt::format("Use other weights. If that entry is not true of them, {}.", remedy_));
}

void Entries::refuse_unread() const {
  if (unread_.empty()) return;
  std::vector<std::string> keys;
  keys.reserve(unread_.size());
  for (const std::string& key : unread_) keys.push_back(excerpt(key));
  throw InputError(fmt::format("{} may need what Keel does not have: its {} has {}, which Keel does not read.", file_,
                               name_, list_some(keys, 10)),
                   fmt::format("Use other weights. If you know that this changes no result, {}.", remedy_));
}

std::string Entries::quote(std::string_view keys) const {
  std::vector<std::string> parts;
  for (const std::string& key : split(keys, ' ')) {
    if (has(key)) parts.push_back(fmt::format("{} {}", key, shown(object_.at(key))));
  }
  return fmt::format("its {} has {}", name_, fmt::join(parts, " and "));
}

bool Recognised::is_stated(const std::string& key) const { return std::ranges::count(stated, key) > 0; }

bool Recognised::covers(const std::string& key) const {
  const auto asks_for_it = [&](const MissingSetting& setting) { return std::ranges::count(setting.keys, key) > 0; };
  return is_stated(key) || std::ranges::any_of(missing, asks_for_it);
}

void Recognised::state(const std::string& key, const Note& value, const std::string& source) {
  if (value.is_null() || covers(key)) return;
  const std::vector<std::string> path = split(key, '.');
  Json tree;
  tree[path[0]][path[1]] = value;
  try {
    settings = config::from_stored(to_line(tree), source, settings);
    stated.push_back(key);
  } catch (const InputError&) {
    ask(key, source);
  }
}

void Recognised::state(const std::string& key, Entries& entries, const std::string& entry) {
  state(key, entries.read(entry), entries.quote(entry));
}

void Recognised::ask(const std::string& key, const std::string& source) {
  missing.push_back({.keys = {key},
                     .cause = source + ", which Keel cannot follow",
                     .fix = fmt::format("{}=VALUE ({})", key, config::find_key(key)->expected)});
}

Note both_sides(const Note& size) {
  const Note sides = size.is_number() ? Note::array({size, size}) : size;
  const auto is_side = [](const Note& side) { return side.is_number_integer() && side > 0 && side < 1'000'000; };
  return sides.is_array() && sides.size() == 2 && is_side(sides[0]) && is_side(sides[1]) ? sides : Note();
}

void Recognised::read_table_size(Entries& entries, const std::string& key) {
  if (!entries.has(key)) return;
  table_size = both_sides(entries.read(key));
  table_source = entries.quote(key);
  if (table_size.is_null()) entries.refuse(key, "which is no size");
}

void Recognised::state_activation(const Note& name, const Entries& entries, const std::string& entry) {
  if (name.is_null() || (name == "gelu" && settings.model.arch != "vit")) return;
  if (settings.model.arch != "vit" || (name != "gelu" && name != "gelu_tanh" && name != "quick_gelu")) {
    entries.refuse(entry, "an activation that Keel's model for these tensors does not have");
  }
  state("model.mlp", name, entries.quote(entry));
}

void Recognised::state_heads(const Note& heads, const std::string& source) {
  if (heads.is_null() || settings.model.arch != "vit") return;
  const std::int64_t width = settings.model.width, count = heads.is_number_integer() ? heads.get<std::int64_t>() : 0;
  if (count < 1 || width % count != 0) return ask("model.head_size", source);
  state("model.head_size", width / count, source);
}

}  // namespace keel::weights

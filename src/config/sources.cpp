#include "config/sources.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "config/yaml_reader.h"
#include "core/files.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::config {
namespace {

constexpr std::size_t kMaxBaseDepth = 32;

const std::map<std::string_view, std::string_view>& presets() {
  static const std::map<std::string_view, std::string_view> texts{
#include "presets.inc"
  };
  return texts;
}

/// A config file or a preset.
struct Source {
  Origin::Kind kind = Origin::Kind::kFile;
  /// The name that messages show.
  std::string name;
  /// This is the same for every route to one file.
  std::string identity;
  fs::path path;
};

/// `from` is the source whose `base` names this one at `place`, if any.
Source locate(const std::string& name, const Source* from, const std::string& place) {
  const fs::path path =
      resolve_path(name.empty() ? "." : name, from != nullptr ? from->path.parent_path() : fs::path());
  const bool in_preset = from != nullptr && from->kind == Origin::Kind::kPreset;
  if (!in_preset && path_exists(path) && !is_folder(path)) {
    std::error_code ignored;
    return {.name = from != nullptr ? path.string() : name,
            .identity = fs::weakly_canonical(path, ignored).string(),
            .path = path};
  }
  if (presets().contains(name)) return {.kind = Origin::Kind::kPreset, .name = name, .identity = name};

  std::string fix = fmt::format("{}Give a YAML file, or one of the presets: {}.", did_you_mean(name, preset_names()),
                                fmt::join(preset_names(), ", "));
  if (path_exists(path / kRunConfig)) {
    fix = "For the settings of that run, give " + shell_word((fs::path(name) / kRunConfig).string());
  } else if (is_folder(path) && place.empty() && !name.empty()) {
    fix += " For a data set, write " + shell_word("data.root=" + name);
  }
  throw InputError(fmt::format("{}{} is neither a file nor a preset (looked for {}).",
                               place.empty() ? "" : place + ": base ", excerpt(name), path.string()),
                   fix);
}

class Reader {
 public:
  explicit Reader(const Dialect& dialect) : dialect_(dialect) {}

  /// Each source is read once, however many routes lead to it.
  // NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxBaseDepth
  const Assignments& resolve(const Source& source) {
    if (const auto found = resolved_.find(source.identity); found != resolved_.end()) return found->second;
    const std::string text = source.kind == Origin::Kind::kPreset ? std::string(presets().at(source.name))
                                                                  : read_file(source.path, kMaxYamlBytes);
    std::vector<Entry> entries = read_yaml(text, source.name);
    const auto place = [&](const Entry& entry) { return fmt::format("{}:{}", source.name, entry.line); };

    Assignments assignments;
    chain_.push_back(source);
    if (const auto base = std::ranges::find(entries, dialect_.base, &Entry::key); base != entries.end()) {
      for (const std::string& name : base->value.items) {
        if (name.empty()) continue;
        const Source next = locate(name, &source, place(*base));
        check_chain(next, place(*base));
        for (const auto& [key, assignment] : resolve(next)) assignments[key] = assignment;
      }
      entries.erase(base);
    }
    chain_.pop_back();

    for (Entry& entry : entries) {
      if (dialect_.is_section(entry.key) && entry.value.is_null()) continue;
      entry.value.folder = source.path.parent_path();
      dialect_.assign(assignments, entry.key,
                      {.value = entry.value, .origin = {.kind = source.kind, .place = place(entry)}});
    }
    return resolved_[source.identity] = std::move(assignments);
  }

 private:
  void check_chain(const Source& next, const std::string& place) const {
    if (chain_.size() >= kMaxBaseDepth) {
      throw InputError(fmt::format("{}: the chain of bases passes the limit of {} files.", place, kMaxBaseDepth),
                       "Merge some of them.");
    }
    std::string cycle;
    for (auto link = std::ranges::find(chain_, next.identity, &Source::identity); link != chain_.end(); ++link) {
      cycle += link->name + " -> ";
    }
    if (cycle.empty()) return;
    throw InputError(fmt::format("{}: the bases form a cycle: {}{}.", place, cycle, next.name),
                     fmt::format("Remove one of these `{}` entries.", dialect_.base));
  }

  Dialect dialect_;
  std::vector<Source> chain_;
  std::map<std::string, Assignments> resolved_;
};

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : presets()) names.emplace_back(name);
  return names;
}

void assign(Assignments& assignments, const std::string& key, const Assignment& assignment) {
  const std::string& place = assignment.origin.place;
  if (is_section(key)) {
    throw InputError(
        fmt::format("{}: {} is a section, but has the value {}.", place, key, excerpt(assignment.value.text())),
        fmt::format("Set one of its keys: {}.KEY=VALUE on the command line, or `KEY: VALUE` indented below "
                    "`{}:` in a file. `keel config --keys` lists them.",
                    key, key));
  }
  // Several architectures may declare one option, each with its own rule.
  const auto arch = assignments.find("model.arch");
  const Key* declared = find_key(key, arch == assignments.end() ? "" : lowercase(arch->second.value.text()));
  if (declared == nullptr) {
    throw InputError(fmt::format("{}: there is no key {}.", place, excerpt(key)), suggest_key(key));
  }
  if (Settings scratch; !set_key(scratch, key, assignment.value)) {
    throw InputError(fmt::format("{}: {} cannot be {}.", place, key, excerpt(assignment.value.text())),
                     fmt::format("Give {}.", declared->expected));
  }
  assignments[key] = assignment;
}

Assignments read_config(const std::string& file_or_preset, const Dialect& dialect) {
  return Reader(dialect).resolve(locate(file_or_preset, nullptr, ""));
}

}  // namespace keel::config

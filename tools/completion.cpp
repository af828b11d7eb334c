#include "tools/completion.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <regex>

#include "config/keys.h"
#include "core/text.h"
#include "models/registry.h"
#include "tools/completion_scripts.h"

namespace keel::tools {
namespace {

/// The lines of each topic that completion_scripts.h lists.
using Topics = std::map<std::string, std::vector<std::string>>;

std::string with_help(std::string_view word, std::string_view help) {
  return fmt::format("{}\t{}", word, help.substr(0, help.find('\n')));
}

/// `usage` is as in the help: "[CONFIG] [KEY=VALUE...]", or words to choose from, such as "bash|zsh|fish".
void add_operand_topics(Topics& topics, const std::string& command, const std::string& usage) {
  const std::string first = usage.substr(0, usage.find(' '));
  if (first == lowercase(first)) {
    topics["operands" + command] = split(first, '|');
    return;
  }
  if (first.find("CONFIG") != std::string::npos) {
    for (const std::string& name : config::preset_names()) {
      topics["operands" + command].push_back(with_help(name, "Preset"));
    }
  }
  topics["open"].push_back(command);
}

void add_flag_topics(Topics& topics, const std::string& command, const CLI::Option& option) {
  for (const std::string& name : option.get_lnames()) {
    topics["flags" + command].push_back(with_help("--" + name, option.get_description()));
    if (option.get_items_expected_max() == 0) continue;
    topics["valued" + command].push_back("--" + name);
    if (std::regex_match(option.get_type_name(), std::regex("TEXT|FILE|FOLDER|DIR|PATH|WEIGHTS"))) {
      topics["paths"].push_back("--" + name);
    }
  }
}

void add_command_topics(Topics& topics, const CLI::App& program) {
  std::vector<std::pair<std::string, const CLI::App*>> left{{"/", &program}};
  while (!left.empty()) {
    const auto [path, command] = left.back();
    left.pop_back();
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_group().empty()) continue;  // hidden
      if (option->get_positional()) add_operand_topics(topics, path, option->get_description());
      add_flag_topics(topics, path, *option);
    }
    for (const CLI::App* child : command->get_subcommands({})) {
      if (child->get_group().empty() || child->get_name().empty()) continue;
      topics["commands" + path].push_back(with_help(child->get_name(), child->get_description()));
      left.emplace_back(path + child->get_name() + "/", child);
    }
  }
}

void add_key_topics(Topics& topics) {
  for (const config::Key& key : config::all_keys()) {
    if (&key != config::find_key(key.name)) continue;  // an option that an earlier architecture has too
    topics["keys"].push_back(with_help(key.name + "=", key.help));
    if (key.is_path) topics["paths"].push_back(key.name);
    if (!key.choices.empty()) topics["values/" + key.name] = key.choices;
  }
  // What no rule lists.
  topics["values/model.arch"] = models::architecture_names();
  topics["values/data.root"] = {std::string(config::kSynthetic)};
  topics["values/launch.devices"] = {"auto", "cpu"};
}

/// In quotes that mean the same to all three shells, which differ over a backslash inside single ones.
std::string quoted_for_all_shells(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' || c == '\\' ? fmt::format("'\\{}'", c) : std::string(1, c);
  return word + "'";
}

std::string topic_cases(const Topics& topics, const CompletionScript& script) {
  std::string cases;
  for (auto [topic, lines] : topics) {
    std::ranges::transform(lines, lines.begin(), quoted_for_all_shells);
    cases +=
        fmt::format(fmt::runtime(script.topic_case), quoted_for_all_shells(topic), fmt::join(lines, " \\\n      "));
  }
  return cases;
}

/// A program with backbones of its own is completed under its own name.
std::string completed_name(const Arguments& arguments) {
  const std::string name = std::filesystem::path(arguments.command.front()).filename();
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  if (!name.empty() && name.front() != '-' && std::ranges::all_of(name, is_plain)) return name;
  throw InputError(fmt::format("a program named {} cannot be completed.", excerpt(name)),
                   "Give it a name of letters, digits, dots, hyphens and underscores.");
}

}  // namespace

int completion(const CLI::App& program, const Arguments& arguments) {
  const std::string shell = arguments.operands(1, 1, "bash|zsh|fish").front();
  const auto* script = std::ranges::find(kCompletionScripts, shell, &CompletionScript::shell);
  if (script == kCompletionScripts.end()) {
    throw InputError(fmt::format("there is no completion for {}.", excerpt(shell)), "Use bash, zsh or fish.");
  }
  Topics topics;
  add_command_topics(topics, program);
  add_key_topics(topics);
  std::string text = std::regex_replace(std::string(script->text), std::regex("@NAME@"), completed_name(arguments));
  const std::string_view gap = "@TOPICS@\n";
  print(text.replace(text.find(gap), gap.size(), topic_cases(topics, *script)));
  return 0;
}

}  // namespace keel::tools

#include "tools/commands.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iterator>
#include <system_error>

#include "core/files.h"
#include "core/log.h"
#include "core/text.h"
#include "io/run_files.h"

namespace keel::tools {
namespace {

bool is_override(const std::string& word) { return word.find('=') != std::string::npos && !path_exists(word); }

/// A preset wins over a run folder of its name, or else `keel train finetune output=finetune` would change its meaning.
std::string config_named(const std::string& name) {
  const io::RunFiles run(name);
  const bool is_run = !name.empty() && run.exist() && std::ranges::count(config::preset_names(), name) == 0;
  return is_run ? run.config().string() : name;
}

}  // namespace

std::vector<std::string> Arguments::overrides() const {
  std::vector<std::string> found;
  std::ranges::copy_if(words, std::back_inserter(found), is_override);
  return found;
}

std::vector<std::string> Arguments::operands(std::size_t fewest, std::size_t most, std::string_view usage) const {
  std::vector<std::string> found = words;
  std::erase_if(found, is_override);
  const std::string fix = fmt::format("The arguments are: {} [KEY=VALUE...], with no spaces around the sign.", usage);
  if (found.size() < fewest) throw InputError("an argument is missing.", fix);
  if (found.size() > most) throw InputError(fmt::format("the argument {} is one too many.", excerpt(found[most])), fix);
  return found;
}

new_vrwkv::Translation Arguments::translation() const {
  const std::vector<std::string> name = operands(0, 1, "[CONFIG]");
  return {name.empty() ? std::nullopt : std::optional(config_named(name.front())), flags, overrides()};
}

config::Config Arguments::config() const {
  const new_vrwkv::Translation translated = translation();
  translated.announce();
  return translated.config();
}

void print(std::string_view text) {
  std::FILE* const results = log::results();
  if (std::fwrite(text.data(), 1, text.size(), results) == text.size() && std::fflush(results) == 0) return;
  const int code = errno;
  throw Error(fmt::format("cannot write to standard output: {}.", std::generic_category().message(code)),
              fix_for_errno(code));
}

}  // namespace keel::tools

#include "tools/output_file.h"

#include <spdlog/fmt/fmt.h>

#include "core/files.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::tools {

void check_writable(const fs::path& file) {
  try {
    const AtomicFile probe(file);
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix());
  }
}

void check_output_file(std::string_view flag, const fs::path& file, const fs::path& example) {
  if (lowercase(file.extension().string()) != example.extension().string()) {
    throw InputError(
        fmt::format("{} is {}, which does not end in {}.", flag, excerpt(file.string()), example.extension().string()),
        fmt::format("Give a name such as {}.", example.string()));
  }
  if (is_folder(file)) throw InputError(fmt::format("{} is {}, a folder.", flag, file.string()), "Give a file's name.");
  check_writable(file);
}

}  // namespace keel::tools

#include "tools/output_file.h"

#include <spdlog/fmt/fmt.h>

#include <system_error>

#include "core/files.h"
#include "core/result_tables.h"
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

void check_table_file(std::string_view flag, const fs::path& file, const fs::path& example) {
  check_output_file(flag, file, example);
  if (!path_exists(file) || File::open_to_read(file).size() == 0 || is_result_table(file)) return;
  throw InputError(
      fmt::format("{} is {}, which is not a table as Keel writes them, and which would be lost.", flag, file.string()),
      "Give another name, or remove that file.");
}

void refuse_to_replace(std::string_view flag, const fs::path& file, const fs::path& input) {
  if (std::error_code ignored; !fs::equivalent(file, input, ignored)) return;
  throw InputError(fmt::format("{} is {}, which is also an input, and which would be lost.", flag, file.string()),
                   "Give another name.");
}

}  // namespace keel::tools

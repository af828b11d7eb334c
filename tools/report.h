// What `keel report` and `keel compare` share.
#pragma once

#include <string>
#include <vector>

#include "report/run.h"

namespace keel::tools {

/// Writes the page on those run folders, and with `prints_json` a line for each. Throws InputError.
std::vector<reports::Run> report_on(const std::vector<std::string>& folders, const fs::path& page, bool prints_json);

}  // namespace keel::tools

// What `keel report` and `keel compare` share.
#pragma once

#include <string>
#include <vector>

#include "report/run.h"
#include "tools/commands.h"

namespace keel::tools {

/// Writes the page on those run folders, and with --json a line for each. Throws InputError.
std::vector<reports::Run> report_on(const std::vector<std::string>& folders, const fs::path& page,
                                    const Arguments& arguments);

}  // namespace keel::tools

// Which keys each command uses. A config file may hold others, since it describes a whole run.
#pragma once

#include <string>

#include "tools/commands.h"

namespace keel::tools {

/// Throws InputError for a KEY=VALUE that the command, such as "data check", would ignore. A key that does not exist is
/// left to the command.
void refuse_unused_keys(const std::string& command, const Arguments& arguments);

}  // namespace keel::tools

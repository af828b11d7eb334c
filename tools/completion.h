#pragma once

#include "tools/commands.h"

namespace CLI {
class App;
}

namespace keel::tools {

int completion(const CLI::App& program, const Arguments& arguments);

}  // namespace keel::tools

#pragma once

#include "tools/commands.h"

namespace CLI {
class App;
}

namespace keel::tools {

/// Prints a script for the shell that the arguments name, made from the commands and flags of `program`, the presets
/// and the settings. The script holds all its words, so that completing never waits for LibTorch to load.
int completion(const CLI::App& program, const Arguments& arguments);

}  // namespace keel::tools

#pragma once

namespace keel {

/// The whole `keel` program. A program that registers its own backbones calls this from its `main`.
/// Prints any error itself, and returns the exit status.
/// To check a GPU kernel it runs the program again with the same arguments, and in that process this call does not
/// return.
int run_command_line(int argc, const char* const* argv);

}  // namespace keel

// The command line, for a program that adds its own backbones to it.
#pragma once

namespace keel {

/// The whole `keel` program. A program that registers its own backbones calls this from its `main`.
/// Prints any error itself, and returns the exit status. After a stop signal it saves, and the process dies of it.
/// To check a GPU kernel, and to start ranks, it runs the program again with the same arguments. In such a process the
/// first call does that work, whatever it is given, and does not return.
int run_command_line(int argc, const char* const* argv);

}  // namespace keel

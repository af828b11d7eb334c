// Starts Keel's programs quickly. Loading LibTorch takes most of the time of a small run, so a program is loaded once
// for each environment, stopped before `main`, and forked for each run.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace keel::test {

/// The pointers that exec takes.
std::vector<char*> pointers_to(std::vector<std::string>& words);

/// Returns the process, which is a child of this one. Its output goes to the files `out` and `err`, which exist.
pid_t fork_from_server(const std::vector<std::string>& command, std::vector<std::string> environment,
                       const std::string& folder, const std::string& out, const std::string& err);

}  // namespace keel::test

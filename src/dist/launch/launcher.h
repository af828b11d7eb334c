// Keel's own launcher: it joins those of the other machines, starts this machine's ranks, watches and restarts them.
#pragma once

#include <string>
#include <vector>

#include "dist/launch/job.h"

namespace keel::dist {

/// Starts a rank on each device. Returns their exit status, or throws the job's first failure. Opens no GPU itself.
int launch_ranks(const config::Config& config, const std::vector<c10::Device>& devices,
                 const std::vector<std::string>& command);

/// The life of a rank that this launcher has started. The launcher prints the job's failure, and then ends it.
[[noreturn]] void run_launched_rank(const Job& job, const Assignment& assignment);

}  // namespace keel::dist

// A rank of another launcher, such as torchrun, mpirun or srun. With no supervisor, the ranks watch each other.
#pragma once

#include "dist/launch/job.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {

/// Throws InputError if it cannot join. At the job's first failure the process exits, and one rank prints that.
/// Returns the exit status, or nothing if the tasks turn out to be separate jobs.
std::optional<int> run_under_external_launcher(const Job& job, Assignment own, const config::Config& config,
                                               RendezvousEndpoint endpoint);

/// Call before a silent exit, since a launcher ends all ranks as soon as one has failed.
inline void wait_for_another_rank_to_print() { sleep_seconds(kSecondsToSpread); }

}  // namespace keel::dist

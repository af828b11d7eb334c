// A rank of another launcher, such as torchrun, mpirun or srun. With no supervisor, the ranks watch each other.
#pragma once

#include "dist/launch/job.h"

namespace keel::dist {

/// Throws InputError if it cannot join. At the job's first failure the process exits, and one rank prints that.
/// Returns the exit status, or nothing if the tasks turn out to be separate jobs.
std::optional<int> run_under_external_launcher(const Job& job, const Assignment& assignment,
                                               const config::Config& config, const MeetingPlace& place);

/// Call before an exit in silence: a launcher ends all ranks as soon as one has failed.
void let_another_rank_speak();

}  // namespace keel::dist

// The rendezvous of Keel's launchers, one on each machine, in which they number their ranks.
#pragma once

#include "dist/launch/assignment.h"

namespace keel::dist {

/// The address of the job's store: launch.master, or for one machine any free port on loopback. Throws InputError.
Address store_address(const config::Config& config);

/// Returns the assignment of this machine's first rank once all machines have joined, for the job's first start or a
/// later one. Throws Error, within launch.timeout.
Assignment join_machines(const config::Config& config, const Address& master, int own_ranks, int restarts);

}  // namespace keel::dist

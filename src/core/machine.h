// What this process may use of the machine, within its affinity mask and its container's limits.
#pragma once

#include <cstdint>

namespace keel {

std::int64_t usable_cores();
std::int64_t usable_memory_bytes();

/// The CPU time of this process so far, over all threads.
double cpu_seconds();

/// Makes malloc keep what is freed. A step frees and takes the same large blocks again, and fresh pages are slow.
void keep_freed_memory();

}  // namespace keel

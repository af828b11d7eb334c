// What this process may use of the machine, within its affinity mask and its container's limits.
#pragma once

#include <cstdint>
#include <string>

namespace keel {

std::int64_t usable_cores();
std::int64_t usable_memory_bytes();
/// What processes can take now, without swapping.
std::int64_t available_memory_bytes();
/// What this one may still map under `ulimit -v` and `-d`.
std::int64_t addresses_left();
/// This process's memory, by the operating system's count.
std::int64_t resident_bytes();
std::int64_t peak_resident_bytes();

std::string host_name();
/// The same text in the processes of one machine, even in different containers, and in no others.
std::string machine_identity();
/// The same text in the processes of a machine that may use the same cores.
std::string affinity_identity();

/// The CPU time of this process so far, over all threads.
double cpu_seconds();

}  // namespace keel

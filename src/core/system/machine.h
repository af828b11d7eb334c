// What this process may use of the machine, within its affinity mask and its container's limits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>

namespace keel {

/// The limits that a container or a batch system puts on this process.
struct CgroupLimits {
  std::int64_t cores = std::numeric_limits<std::int64_t>::max();
  std::int64_t memory_bytes = std::numeric_limits<std::int64_t>::max();
  /// Cached files count as free memory, since the kernel drops them.
  std::int64_t free_bytes = std::numeric_limits<std::int64_t>::max();
};

/// The tightest limits of the process's control groups, version 1 or 2, and of the groups above them.
CgroupLimits read_cgroup_limits(const std::filesystem::path& memberships = "/proc/self/cgroup",
                                const std::filesystem::path& mounts = "/sys/fs/cgroup");

std::int64_t usable_cores();
std::int64_t usable_memory_bytes();
/// The memory that processes can take now, without swapping.
std::int64_t available_memory_bytes();
/// The bytes that this process may still map under `ulimit -v` and `-d`.
std::int64_t addresses_left();
/// This process's memory, by the operating system's count.
std::int64_t resident_bytes();
std::int64_t peak_resident_bytes();

std::string host_name();
/// The same text in the processes of one machine, even in different containers, and in no others.
std::string machine_identity();
/// The same text in the processes of a machine that may use the same cores.
std::string affinity_identity();

/// Where Keel keeps what it can make again. None if the user has no home.
std::optional<std::filesystem::path> user_cache_folder();

/// The CPU time of this process so far, over all threads.
double cpu_seconds();

}  // namespace keel

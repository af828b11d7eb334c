// The limits that a container or a batch system puts on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>

namespace keel {

struct GroupLimits {
  std::int64_t cores = std::numeric_limits<std::int64_t>::max();
  std::int64_t memory_bytes = std::numeric_limits<std::int64_t>::max();
  /// What is left of it. Cached files count as free, since the kernel drops them.
  std::int64_t free_bytes = std::numeric_limits<std::int64_t>::max();
};

/// The tightest limits of the process's control groups, version 1 or 2, and of the groups above them.
GroupLimits read_group_limits(const std::filesystem::path& memberships = "/proc/self/cgroup",
                              const std::filesystem::path& mounts = "/sys/fs/cgroup");

}  // namespace keel

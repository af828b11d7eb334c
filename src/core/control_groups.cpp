#include "core/control_groups.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "core/text.h"

namespace keel {
namespace {

/// A file that is absent, or says "max" or -1, sets no limit.
void tighten(GroupLimits& limits, const std::filesystem::path& group) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    std::int64_t bytes = 0;
    if (std::ifstream(group / name) >> bytes && bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, (quota + period - 1) / period);
}

}  // namespace

GroupLimits read_group_limits(const std::filesystem::path& memberships, const std::filesystem::path& mounts) {
  GroupLimits limits;
  std::ifstream list(memberships);
  for (std::string line; std::getline(list, line);) {  // NUMBER:CONTROLLERS:PATH; version 2 names no controller
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    for (const std::string& controller : split(fields[1], ',')) {
      std::filesystem::path group = mounts / controller;
      tighten(limits, group);
      for (const auto& part : std::filesystem::path(fields[2]).relative_path()) tighten(limits, group /= part);
    }
  }
  return limits;
}

}  // namespace keel

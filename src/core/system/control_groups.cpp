#include "core/system/control_groups.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <string>

#include "core/text.h"

namespace keel {
namespace {

/// `totals` begins the names of those figures in memory.stat that include the groups below.
std::int64_t bytes_in_use(const std::filesystem::path& group, const char* usage_file, const std::string& totals) {
  std::int64_t used = 0;
  std::ifstream(group / usage_file) >> used;
  std::ifstream figures(group / "memory.stat");
  std::string name;
  for (std::int64_t bytes = 0; figures >> name >> bytes;) {
    if (name == totals + "active_file" || name == totals + "inactive_file" || name == "slab_reclaimable") used -= bytes;
  }
  return std::max<std::int64_t>(used, 0);
}

/// A file that is absent, or says "max" or -1, sets no limit.
void tighten(GroupLimits& limits, const std::filesystem::path& group) {
  for (const auto& [limit_file, usage_file, totals] :
       {std::array{"memory.max", "memory.current", ""},
        std::array{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
    std::int64_t bytes = 0;
    if (!(std::ifstream(group / limit_file) >> bytes) || bytes <= 0) continue;
    limits.memory_bytes = std::min(limits.memory_bytes, bytes);
    limits.free_bytes = std::clamp<std::int64_t>(bytes - bytes_in_use(group, usage_file, totals), 0, limits.free_bytes);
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

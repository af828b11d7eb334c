#include "core/system/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <string_view>
#include <utility>

#include "core/text.h"

namespace keel {
namespace {

/// From a line such as "VmRSS:  1024 kB".
std::optional<std::int64_t> bytes_listed(const char* file, std::string_view label) {
  std::ifstream list(file);
  for (std::string word; list >> word;) {
    if (std::int64_t kibibytes = 0; word == label && list >> kibibytes) return kibibytes * 1024;
  }
  return std::nullopt;
}

std::int64_t own_bytes(std::string_view label) { return bytes_listed("/proc/self/status", label).value_or(0); }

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
void tighten(CgroupLimits& limits, const std::filesystem::path& group) {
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

CgroupLimits read_cgroup_limits(const std::filesystem::path& memberships, const std::filesystem::path& mounts) {
  CgroupLimits limits;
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

std::int64_t usable_cores() {
  cpu_set_t allowed;
  const std::int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  return std::clamp<std::int64_t>(cores, 1, read_cgroup_limits().cores);
}

std::int64_t usable_memory_bytes() {
  return std::min<std::int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), read_cgroup_limits().memory_bytes);
}

std::int64_t available_memory_bytes() {
  return std::min(bytes_listed("/proc/meminfo", "MemAvailable:").value_or(usable_memory_bytes()),
                  read_cgroup_limits().free_bytes);
}

std::int64_t addresses_left() {
  std::int64_t left = std::numeric_limits<std::int64_t>::max();
  for (const auto& [resource, label] : {std::pair{RLIMIT_AS, "VmSize:"}, std::pair{RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || !std::in_range<std::int64_t>(limit.rlim_cur)) continue;
    left = std::min(left, static_cast<std::int64_t>(limit.rlim_cur) - own_bytes(label));
  }
  return std::max<std::int64_t>(left, 0);
}

std::int64_t resident_bytes() { return own_bytes("VmRSS:"); }

std::int64_t peak_resident_bytes() { return own_bytes("VmHWM:"); }

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed machine";
}

std::string machine_identity() {
  std::string boot;
  return std::ifstream("/proc/sys/kernel/random/boot_id") >> boot ? boot : host_name();
}

std::string affinity_identity() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return {reinterpret_cast<const char*>(&allowed), sizeof allowed};
}

std::optional<std::filesystem::path> user_cache_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, std::pair{"HOME", ".cache"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder == '/') return std::filesystem::path(folder) / below / "keel";
  }
  return std::nullopt;
}

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace keel

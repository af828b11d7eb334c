#include "core/system/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "core/system/control_groups.h"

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

}  // namespace

std::int64_t usable_cores() {
  cpu_set_t allowed;
  const std::int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  return std::clamp<std::int64_t>(cores, 1, read_group_limits().cores);
}

std::int64_t usable_memory_bytes() {
  return std::min<std::int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), read_group_limits().memory_bytes);
}

std::int64_t available_memory_bytes() {
  return std::min(bytes_listed("/proc/meminfo", "MemAvailable:").value_or(usable_memory_bytes()),
                  read_group_limits().free_bytes);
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

double cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

}  // namespace keel

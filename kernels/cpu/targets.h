// The instruction sets for which the CPU kernels are compiled. The best that the processor has is chosen at run time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace keel::kernels::cpu {

struct Target {
  std::int64_t id = 0;
  std::string name;
};

/// The targets that are built in and that this processor runs, best first.
std::vector<Target> available_targets();

/// Makes the kernels use one target while it lives. For tests and benchmarks; not thread-safe.
class ScopedTarget {
 public:
  explicit ScopedTarget(const Target& target);
  ~ScopedTarget();
  ScopedTarget(const ScopedTarget&) = delete;
  ScopedTarget& operator=(const ScopedTarget&) = delete;
};

}  // namespace keel::kernels::cpu

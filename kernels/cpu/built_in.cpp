#include "kernels/cpu/built_in.h"

#include "kernels/cpu/target_config.h"

#include <hwy/targets.h>

#include <cstdint>

namespace keel::kernels::cpu {

std::vector<std::string> built_in_targets() {
  std::vector<std::string> names;
  for (std::int64_t left = HWY_TARGETS; left != 0; left &= left - 1) names.emplace_back(hwy::TargetName(left & -left));
  return names;
}

}  // namespace keel::kernels::cpu

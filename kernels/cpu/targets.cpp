#include "kernels/cpu/targets.h"

#include "kernels/cpu/target_config.h"

#include <hwy/targets.h>

namespace keel::kernels::cpu {

std::vector<Target> available_targets() {
  std::vector<Target> targets;
  for (const std::int64_t id : hwy::SupportedAndGeneratedTargets()) {
    targets.push_back({.id = id, .name = hwy::TargetName(id)});
  }
  return targets;
}

ScopedTarget::ScopedTarget(const Target& target) { hwy::SetSupportedTargetsForTest(target.id); }

ScopedTarget::~ScopedTarget() { hwy::SetSupportedTargetsForTest(0); }

}  // namespace keel::kernels::cpu

#include "ops/built_in.h"

#include <spdlog/fmt/fmt.h>

#include "kernels/cpu/built_in.h"
#include "kernels/cpu/targets.h"
#include "kernels/gpu.h"

namespace keel::ops {

BuiltInKernels built_in_kernels() {
  BuiltInKernels found{.instruction_sets = kernels::cpu::built_in_targets(),
                       .instruction_set_in_use = kernels::cpu::available_targets().front().name};
#if KEEL_WITH_CUDA
  for (const kernels::WkvKernel& kernel : kernels::on_card::wkv_kernels()) {
    found.on_gpu.push_back(fmt::format("WKV{} {}", kernel.version, kernel.method));
  }
  found.on_gpu.insert(found.on_gpu.end(), {"fused operators", "optimiser update"});
#endif
  return found;
}

}  // namespace keel::ops

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/copies/copies.h"
#include "kernels/fused/fused.h"
#include "kernels/gpu.h"
#include "kernels/update/update.h"
#include "ops/accelerator.h"

namespace keel::ops {
namespace {

void limit_cuda_memory(c10::Device device, double share) {
  c10::cuda::CUDACachingAllocator::setMemoryFraction(share, device.index());
}

}  // namespace

Accelerator cuda_accelerator() {
  return {.platform = query_cuda(),
          .scan_kernels = kernels::on_card::scan_kernels,
          .native_stream = [](c10::Stream stream) -> void* { return c10::cuda::CUDAStream(stream).stream(); },
          .fused = kernels::on_card::run_fused,
          .copies = kernels::on_card::copy_matrices,
          .update = kernels::on_card::update,
          .limit_memory = limit_cuda_memory};
}

}  // namespace keel::ops

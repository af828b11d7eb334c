#include "runtime/machine_use.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "core/device.h"
#include "runtime/devices.h"

namespace keel::train {

Compute choose_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                       std::string_view earlier_precision) {
  // Beside a GPU, the host's only parallel work is a few small copies in each step. After each of them OpenMP's team
  // would spin for longer than the step takes, on the cores of the loader.
  const std::int64_t threads = device.is_cpu() ? cores : 1;
  const Compute compute{.device = device,
                        .precision = choose_precision(config, device, earlier_precision),
                        .threads = config.settings().launch.threads.value_or(threads),
                        .cores = cores};
  at::set_num_threads(static_cast<int>(compute.threads));

  return compute;
}

Compute claim_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                      std::string_view earlier_precision, const ModelSettings* teacher) {
  Compute compute = choose_compute(config, device, cores, earlier_precision);
  if (compute.device.is_cpu()) return compute;
  choose_kernels(config, teacher, compute);
  open_device(compute.device);
  compute.free_bytes = free_memory_bytes(compute.device);
  at::globalContext().setAllowTF32CuBLAS(config.settings().train.tf32);
  at::globalContext().setAllowTF32CuDNN(config.settings().train.tf32);
  // Where cuBLAS splits a long sum, it may otherwise round each part to 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  return compute;
}

}  // namespace keel::train

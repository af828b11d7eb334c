#include "train/machine_use.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <map>

#include "core/device.h"
#include "models/registry.h"
#include "ops/fused.h"
#include "train/devices.h"

namespace keel::train {

Compute choose_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                       std::string_view earlier_precision) {
  const Compute compute{.device = device,
                        .precision = choose_precision(config, device, earlier_precision),
                        .threads = config.settings().launch.threads.value_or(cores),
                        .cores = cores};
  at::set_num_threads(static_cast<int>(compute.threads));

  return compute;
}

Compute claim_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                      std::string_view earlier_precision, const ModelSettings* teacher) {
  Compute compute = choose_compute(config, device, cores, earlier_precision);
  if (compute.device.is_cpu()) return compute;
  std::map<int, std::set<std::int64_t>> head_sizes;
  for (const ModelSettings* model : {teacher, &config.settings().model}) {
    if (model != nullptr && models::wkv_version(*model) > 0) {
      head_sizes[models::wkv_version(*model)].insert(model->head_size);
    }
  }
  for (const auto& [version, sizes] : head_sizes) {
    ops::use_wkv_kernel(ops::fastest_passed(check_kernels(config, compute, version, sizes))->kernel);
  }
  check_fused_kernels(config.settings().launch, compute);
  compute.is_fused = ops::has_fused_kernels(device);
  open_device(compute.device);
  compute.free_bytes = free_memory_bytes(compute.device);
  at::globalContext().setAllowTF32CuBLAS(config.settings().train.tf32);
  at::globalContext().setAllowTF32CuDNN(config.settings().train.tf32);
  return compute;
}

std::int64_t loader_workers(const DataSettings& data, const Compute& compute) {
  constexpr std::int64_t kMostByDefault = 16;
  return data.workers.value_or(std::min(compute.cores, kMostByDefault));
}

}  // namespace keel::train

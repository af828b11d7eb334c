#include "memory/budget.h"

#include <ATen/ops/zeros.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <exception>

#include "core/device.h"
#include "core/log.h"
#include "core/system/host_memory.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "models/stages.h"
#include "ops/accelerator.h"
#include "ops/linear/matrix_product.h"

namespace keel::memory {
namespace {

constexpr double kMebibyte = 0x1.0p20;
/// From sm_90 on, LibTorch gives cuBLAS a workspace of 32 MiB in the forward thread and another in the backward one.
/// The rest is for the libraries' handles, and for the kernels that the driver loads at their first use.
constexpr double kLibrariesOnGpu = 128 * kMebibyte;

/// The allowance for the process without its tensors. It does not vary while the process is no larger than usual, so
/// that a plan under a limit is the same at every start.
double program_bytes(const ModelSettings& model, const Compute& compute) {
  constexpr double kUsualAtStart = 144 * kMebibyte;
  constexpr double kGrowth = 32 * kMebibyte;       // code that has not run yet, and the libraries' buffers
  constexpr double kBf16Kernels = 24 * kMebibyte;  // oneDNN generates and keeps one for each shape of a product
  constexpr double kPerLayer = 0.4 * kMebibyte;    // autograd's graph, and what a tensor is besides its values
  const bool has_bf16_kernels = compute.precision == at::kBFloat16 && !ops::emulates_bf16(compute.device);
  constexpr double kLargerGrowsMore = 1.07;  // as measured with a wheel of PyTorch for CUDA, which starts at 350 MiB
  const auto at_start = static_cast<double>(resident_bytes() - host_memory().held_bytes);
  return std::max(kUsualAtStart, kLargerGrowsMore * at_start) + kGrowth + (has_bf16_kernels ? kBf16Kernels : 0) +
         (kPerLayer * static_cast<double>(models::Stages(model).depth()));
}

}  // namespace

bool connect_ranks(const dist::Group& group, Compute& compute) {
  if (compute.device.is_cpu() || !group.is_distributed()) return false;
  const at::Tensor scalar = at::zeros({1}, compute.device);
  const std::int64_t before = free_memory_bytes(compute.device);
  group.broadcast({{"scalar", scalar}});
  compute.free_bytes -= std::max<std::int64_t>(before - free_memory_bytes(compute.device), 0);
  return true;
}

MemoryBudget find_budget(const Settings& settings, const Compute& compute, std::int64_t local_world_size) {
  const TrainSettings& train = settings.train;
  const std::int64_t share = available_memory_bytes() / local_world_size;
  const std::int64_t mappable = addresses_left() / 2;  // threads and malloc's gaps take addresses too
  MemoryBudget budget{.host_bytes = static_cast<double>(std::min(share, mappable))};
  if (compute.device.is_cpu()) {
    budget.bytes = budget.host_bytes + static_cast<double>(resident_bytes());
    budget.program = program_bytes(settings.model, compute);
    budget.text =
        fmt::format("{} {} free{}", mappable < share ? "ulimit leaves" : "this machine has", format_bytes(budget.bytes),
                    local_world_size > 1 ? fmt::format(" for each of its {} ranks", local_world_size) : "");
  } else {
    budget.bytes = static_cast<double>(compute.free_bytes);
    budget.program = kLibrariesOnGpu;
    budget.text = fmt::format("{} has {} free", compute.device.str(), format_bytes(budget.bytes));
  }
  if (!train.memory_limit) return budget;
  const auto limit = static_cast<double>(train.memory_limit->bytes);
  if (limit > budget.bytes) {
    // On the host, a limit may also count on memory that others hold for the moment, or that is not counted as free.
    const auto whole = static_cast<double>(std::min(usable_memory_bytes() / local_world_size, addresses_left()));
    const bool keeps_limit = compute.device.is_cpu() && limit <= whole;
    log::warn("train.memory_limit is {}, but {}; the plan is for the {}", format_bytes(limit), budget.text,
              keeps_limit ? "limit" : "free memory");
    if (!keeps_limit) return budget;
  }
  budget.bytes = limit;
  budget.is_limit = true;
  budget.text = "train.memory_limit is " + format_bytes(limit);
  return budget;
}

void log_peak(const MemoryBudget& budget, c10::Device device) {
  const auto peak = static_cast<double>(device.is_cpu() ? peak_resident_bytes() : peak_memory_bytes(device));
  log::info("peak memory: {}", format_bytes(peak));
  log::write(log::Level::kDetail, fmt::format("peak resident bytes: {}", peak_resident_bytes()));
  if (!budget.is_limit || peak <= budget.bytes) return;
  log::warn(
      "the peak was {} above train.memory_limit, which does not count images while they are decoded; "
      "lower the limit by that much, or lower data.workers",
      format_bytes(peak - budget.bytes));
}

// Past its free memory a GPU refuses by itself, but Linux would kill the process.
ScopedMemoryLimit::ScopedMemoryLimit(const MemoryBudget& budget, c10::Device device)
    : device_(device), limits_gpu_(!device.is_cpu() && budget.is_limit) {
  if (device.is_cpu()) limit_host_memory(static_cast<std::int64_t>(budget.bytes - budget.program));
  if (!limits_gpu_) return;
  const auto whole = static_cast<double>(ops::gpu_of(device).memory_bytes);
  ops::accelerator().limit_memory(device, std::min(budget.bytes / whole, 1.0));
}

ScopedMemoryLimit::~ScopedMemoryLimit() {
  limit_host_memory(std::nullopt);
  // A GPU that has failed would throw.
  if (limits_gpu_ && std::uncaught_exceptions() == 0) ops::accelerator().limit_memory(device_, 1);
}

}  // namespace keel::memory

// The doctor's check of the links between ranks.
#include <ATen/ops/full.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <limits>

#include "bench/doctor.h"
#include "core/device.h"
#include "core/progress.h"
#include "core/text.h"

namespace keel::bench {

Json examine_all_reduce(const dist::Group& group, double timeout) {
  constexpr std::int64_t kBytes = std::int64_t{25} << 20U;  // the largest bucket
  constexpr int kRounds = 6;                                // of which the first connects
  const c10::Device device = group.device();
  if (!device.is_cpu()) open_device(device);
  const auto gpu_watch = group.watch_gpu(timeout);
  const double ranks = group.world_size();
  // A plain sum over one rank would leave NCCL nothing to do, and be right without it.
  const bool halves = ranks == 1 && group.backend_name() == "NCCL";
  double seconds = std::numeric_limits<double>::infinity();
  for (int round = 0; round < kRounds; ++round) {
    const at::Tensor values = at::full({kBytes / 4}, group.rank() + 1, at::device(device).dtype(at::kFloat));
    values[0].item();  // waits for the device
    group.barrier();
    const Stopwatch clock;
    group.all_reduce(values, halves ? std::optional(0.5) : std::nullopt);
    values[0].item();
    seconds = std::min(seconds, clock.seconds());
    if (values.eq(halves ? 0.5 : ranks * (ranks + 1) / 2).all().item<bool>()) continue;
    throw Error(fmt::format("the all-reduce gave a wrong sum on {}.", device.str()),
                "On one machine, try NCCL_P2P_DISABLE=1; if that helps, turn PCIe ACS or the IOMMU off.");
  }
  // What each link must carry in a ring, which is comparable between numbers of ranks.
  const double gb_per_s = 2 * (ranks - 1) / ranks * kBytes / seconds / 1e9;
  std::string remark = halves ? ", in its kernel for one rank, which scales the values" : "";
  if (ranks > 1) remark = fmt::format(", which is {:.3g} GB/s on each link", gb_per_s);
  return {{"subject", "ranks"},
          {"ok", true},
          {"text", fmt::format("an all-reduce of {} over {} with {} takes {:.3g} ms{}", format_bytes(kBytes),
                               count_of(group.world_size(), "rank"), group.backend_name(), 1e3 * seconds, remark)},
          {"ranks", group.world_size()},
          {"transport", group.backend_name()},
          {"bytes", kBytes},
          {"ms", 1e3 * seconds},
          {"gb_per_s", gb_per_s}};
}

}  // namespace keel::bench

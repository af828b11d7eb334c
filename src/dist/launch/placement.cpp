#include "dist/launch/placement.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "config/value.h"
#include "core/log.h"
#include "core/text.h"
#include "ops/accelerator.h"

namespace keel::dist {
namespace {

[[noreturn]] void refuse_devices(const config::Config& config, const std::string& but, const std::string& fix) {
  throw config.error({.key = "launch.devices",
                      .cause = fmt::format("is {}, but {}", excerpt(config.settings().launch.devices), but),
                      .fix = fix});
}

std::string or_cpu(const Error& problem) { return problem.fix() + ", or use launch.devices=cpu."; }

std::string devices_setting(const std::vector<Gpu>& gpus) {
  std::set<int> indices;
  for (const Gpu& gpu : gpus) indices.insert(gpu.device.index());
  return fmt::format("launch.devices={}", fmt::join(indices, ","));
}

/// The named GPUs, but `auto` leaves out those that this build cannot use, with a warning. Empty means the CPU.
std::vector<Gpu> usable_gpus(const config::Config& config, const Platform& platform) {
  std::vector<Gpu> usable = named_gpus(config, platform);
  std::vector<Error> problems;
  std::erase_if(usable, [&](const Gpu& gpu) {
    const std::optional<Error> problem = platform.why_unusable(gpu);
    if (problem) problems.push_back(*problem);
    return problem.has_value();
  });
  if (config.settings().launch.devices != "auto") {
    if (!problems.empty()) refuse_devices(config, problems.front().cause(), or_cpu(problems.front()));
  } else if (!usable.empty()) {
    for (const Error& why : problems) log::warn("one GPU is left out: {} {}.", why.cause(), why.fix());
  } else if (!gpus_are_hidden() && (platform.runtime > 0 || platform.has_driver())) {
    const Error problem = problems.empty() ? platform.why_no_gpu() : problems.front();
    log::warn("computing on the CPU, because {} {}", problem.cause(), or_cpu(problem));
  }
  return usable;
}

std::string how_to_start(Launcher launcher, std::size_t ranks) {
  constexpr std::array kByLauncher{
      "Start one command on each machine, or give each command GPUs of its own with launch.devices.",
      "Use torchrun --nproc-per-node {}, or leave torchrun out: Keel takes every GPU.",
      "Use mpirun --map-by ppr:{}:node, or leave mpirun out: Keel takes every GPU.",
      "Use srun --ntasks-per-node={}, or ask for as many GPUs as tasks.",
      "Use mpiexec -ppn {}, or leave mpiexec out: Keel takes every GPU."};
  return fmt::format(fmt::runtime(kByLauncher.at(static_cast<std::size_t>(launcher))), ranks);
}

void check_gpus_of_machine(const std::vector<const RankPlacement*>& placements, Launcher launcher) {
  std::set<std::string> gpus;
  for (const RankPlacement* placement : placements) gpus.insert(placement->gpu_uuid);
  const RankPlacement& first = *placements.front();
  if (gpus.size() < placements.size()) {
    throw InputError(fmt::format("{} ranks would share {} on {}, and each needs its own.", placements.size(),
                                 count_of(std::ssize(gpus), "GPU"), first.host),
                     how_to_start(launcher, gpus.size()));
  }
  if (first.gpus > std::ssize(placements)) {
    log::warn("{} has {} for {}. {}", first.host, count_of(std::ssize(placements), "rank"), count_of(first.gpus, "GPU"),
              how_to_start(launcher, first.gpus));
  }
}

}  // namespace

const Platform& platform_for(const config::Config& config) {
  static const Platform kNone;
  return config.settings().launch.devices == "cpu" ? kNone : ops::accelerator().platform;
}

std::vector<Gpu> named_gpus(const config::Config& config, const Platform& platform) {
  const std::string& devices = config.settings().launch.devices;
  if (devices == "cpu") return {};
  if (devices == "auto") return platform.gpus;
  std::vector<Gpu> named;
  for (const std::string& item : split(devices, ',')) {
    std::string name = lowercase(trim(item));
    if (name == "cuda") name = "0";  // as PyTorch and Keel's own log name them
    if (name.starts_with("cuda:")) name.erase(0, name.find(':') + 1);
    const std::int64_t index = config::parse_integer(name).value_or(-1);
    if (index < 0) {
      refuse_devices(config, "must be auto, cpu or a GPU's index, or a list of indices.",
                     "For two GPUs use launch.devices=0,1, and for two ranks on the CPU launch.devices=cpu "
                     "launch.ranks=2. UUIDs go in CUDA_VISIBLE_DEVICES.");
    }
    if (platform.gpus.empty()) refuse_devices(config, platform.why_no_gpu().cause(), or_cpu(platform.why_no_gpu()));
    if (index >= std::ssize(platform.gpus)) {
      refuse_devices(config, fmt::format("the last visible GPU is {}.", platform.gpus.back().text()),
                     fmt::format("Use {}. The indices count from 0, among the GPUs of CUDA_VISIBLE_DEVICES.",
                                 devices_setting(platform.gpus)));
    }
    named.push_back(platform.gpus[index]);
  }
  for (const Gpu& gpu : named) {
    if (std::ranges::count(named, gpu.device, &Gpu::device) == 1) continue;
    refuse_devices(config, fmt::format("two ranks cannot share {}.", gpu.text()),
                   fmt::format("Use {}. The batch and the rate stay the same.", devices_setting(named)));
  }
  return named;
}

c10::Device first_device(const config::Config& config) { return place_rank(config, platform_for(config), 0); }

std::vector<c10::Device> place_ranks(const config::Config& config, const Platform& platform,
                                     const RankRequest& demand) {
  const Settings& settings = config.settings();
  const std::vector<Gpu> gpus = usable_gpus(config, platform);
  std::int64_t ranks = settings.launch.ranks.value_or(gpus.empty() ? demand.ranks_on_cpu : std::ssize(gpus));
  if (!gpus.empty() && ranks > std::ssize(gpus)) {
    throw config.error({.key = "launch.ranks",
                        .cause = fmt::format("is {}, but there {} only {} ({}), and each rank needs its own.", ranks,
                                             gpus.size() == 1 ? "is" : "are", count_of(std::ssize(gpus), "GPU"),
                                             devices_setting(gpus)),
                        .fix = fmt::format("Use launch.ranks={}. The batch and the rate stay the same.", gpus.size())});
  }
  if (const std::int64_t batch = settings.train.batch_size; demand.splits_batch && ranks > batch) {
    if (settings.launch.ranks || settings.launch.devices != "auto") {
      throw config.error(
          {.key = "train.batch_size",
           .cause = fmt::format("is {} over all ranks, which leaves some of the {} without an image.", batch, ranks),
           .fix = fmt::format("Raise it, or use launch.ranks={}.", batch)});
    }
    log::warn("train.batch_size is {}, so only {} of the {} GPUs will be used", batch, batch, ranks);
    ranks = batch;
  }
  std::vector<c10::Device> devices(ranks, c10::kCPU);
  for (std::int64_t rank = 0; rank < ranks && !gpus.empty(); ++rank) devices[rank] = gpus[rank].device;
  return devices;
}

c10::Device place_rank(const config::Config& config, const Platform& platform, int local_rank) {
  const std::vector<Gpu> gpus = usable_gpus(config, platform);
  return gpus.empty() ? c10::kCPU : gpus[local_rank % gpus.size()].device;
}

bool are_separate_jobs(const std::vector<RankPlacement>& placements, Launcher launcher) {
  std::set<std::string> subjects;
  for (const RankPlacement& placement : placements) subjects.insert(placement.subject);
  return launcher != Launcher::kKeel && launcher != Launcher::kTorchrun && placements.size() > 1 &&
         subjects.size() == placements.size();
}

void check_placements(const std::vector<RankPlacement>& placements, Launcher launcher) {
  const RankPlacement& first = placements.front();
  std::map<std::string, std::vector<const RankPlacement*>> machines;
  for (std::size_t rank = 0; rank < placements.size(); ++rank) {
    const RankPlacement& placement = placements[rank];
    if (placement.program != first.program) {
      throw InputError(fmt::format("rank {} on {} runs {}, but rank 0 on {} runs {}.", rank, placement.host,
                                   placement.program, first.host, first.program),
                       "Run the same command, with the same release, on every machine.");
    }
    if (placement.gpu_uuid.empty() != first.gpu_uuid.empty()) {
      throw InputError(fmt::format("rank {} on {} would compute on {}, but rank 0 on {} on {}.", rank, placement.host,
                                   placement.device, first.host, first.device),
                       "Run keel doctor on the machine without a GPU, or use launch.devices=cpu on all.");
    }
    if (!placement.gpu_uuid.empty()) machines[placement.machine].push_back(&placement);
  }
  for (const auto& [machine, own] : machines) check_gpus_of_machine(own, launcher);
}

std::int64_t share_of_cores(const std::vector<RankPlacement>& placements, int rank, std::int64_t cores) {
  const RankPlacement& own = placements[rank];
  const auto shares = [&](const RankPlacement& placement) {
    return placement.machine == own.machine && placement.affinity == own.affinity;
  };
  return std::max<std::int64_t>(cores / std::ranges::count_if(placements, shares), 1);
}

}  // namespace keel::dist

// Which rank computes on which device: pure functions of the settings, the launcher's variables and the GPUs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/config.h"
#include "core/system/platform.h"
#include "dist/launch/assignment.h"

namespace keel::dist {

/// This machine's, or for launch.devices=cpu one without GPUs, so that the driver stays unloaded.
const Platform& platform_for(const config::Config& config);

/// The GPUs that launch.devices names, or for `auto` all. Throws InputError if one that it names is not there.
std::vector<Gpu> named_gpus(const config::Config& config, const Platform& platform);

/// For a command that is one process. Throws InputError.
c10::Device first_device(const config::Config& config);

struct RankRequest {
  /// The words of the command, which Keel's launcher passes to its ranks.
  std::vector<std::string> command;
  /// Each rank needs an image of train.batch_size.
  bool splits_batch = false;
  std::int64_t ranks_on_cpu = 1;
};

/// The device of each rank that Keel starts on this machine. Throws InputError.
std::vector<c10::Device> place_ranks(const config::Config& config, const Platform& platform, const RankRequest& demand);

/// For a rank of another launcher. That may show each rank only its own GPU, so `check_placements` finds the clashes.
/// Throws InputError.
c10::Device place_rank(const config::Config& config, const Platform& platform, int local_rank);

/// What a rank tells the others before any of them opens a GPU.
struct RankPlacement {
  std::string host;
  std::int64_t pid = 0;
  std::string device;
  /// Empty on the CPU.
  std::string gpu_uuid;
  /// How many it could have chosen from.
  std::int64_t gpus = 0;
  /// machine_identity() and affinity_identity()
  std::string machine, affinity;
  /// From which it reaches the master.
  std::string address;
  /// The releases and the command, as in "keel 0.1.0 train, on LibTorch 2.10.0".
  std::string program;
  /// What it works on, such as its run folder.
  std::string subject;
};

/// Whether the tasks of srun or mpirun are a sweep, not a job. They come from one command, so no subject differs by
/// chance.
bool are_separate_jobs(const std::vector<RankPlacement>& placements, Launcher launcher);

/// Throws InputError if ranks share a GPU, or differ in their program or their kind of device. Warns of idle GPUs.
void check_placements(const std::vector<RankPlacement>& placements, Launcher launcher);

/// Of the `cores` that a rank may use, its share among those that may use the same.
std::int64_t share_of_cores(const std::vector<RankPlacement>& placements, int rank, std::int64_t cores);

}  // namespace keel::dist

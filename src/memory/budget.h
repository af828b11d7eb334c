// The memory that a rank may use.
#pragma once

#include <cstdint>
#include <string>

#include "core/compute.h"
#include "dist/group.h"
#include "keel/settings.h"

namespace keel::memory {

struct MemoryBudget {
  /// The memory on the rank's device.
  double bytes = 0;
  /// The part of `bytes` that the program and its libraries take. A GPU's context and NCCL are not in `bytes` at all.
  double program = 0;
  /// The rank's share of the host's memory, which matters for a rank on a GPU.
  double host_bytes = 0;
  /// Whether train.memory_limit sets `bytes`, and not the free memory.
  bool is_limit = false;
  /// "cuda:0 has 15.2 GiB free", "train.memory_limit is 4 GiB"
  std::string text;
};

/// Has the ranks' GPUs connect, which they otherwise do in their first collective, and takes the memory that this costs
/// from `compute.free_bytes`. All ranks call it. Returns false if there is nothing to connect.
bool connect_ranks(const dist::Group& group, Compute& compute);

/// The host's free memory is shared among the ranks on the machine.
MemoryBudget find_budget(const Settings& settings, const Compute& compute, std::int64_t local_world_size);

/// Logs the most that this rank has held, with a warning if that is more than its limit.
void log_peak(const MemoryBudget& budget, c10::Device device);

/// While it lives, a tensor that does not fit the budget throws c10::OutOfMemoryError.
class ScopedMemoryLimit {
 public:
  ScopedMemoryLimit(const MemoryBudget& budget, c10::Device device);
  ~ScopedMemoryLimit();
  ScopedMemoryLimit(const ScopedMemoryLimit&) = delete;
  ScopedMemoryLimit& operator=(const ScopedMemoryLimit&) = delete;

 private:
  c10::Device device_;
  bool limits_gpu_;
};

}  // namespace keel::memory

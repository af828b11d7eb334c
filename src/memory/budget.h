// The memory that a rank has at hand.
#pragma once

#include <cstdint>
#include <string>

#include "core/compute.h"
#include "dist/group.h"
#include "keel/settings.h"

namespace keel::train {

struct MemoryBudget {
  /// On its device.
  double bytes = 0;
  /// Of those, what the program and its libraries take. On a GPU, the context and NCCL are left out of `bytes` instead.
  double program = 0;
  /// For a rank on a GPU.
  double host_bytes = 0;
  /// Whether train.memory_limit sets `bytes`, and not the free memory.
  bool is_limit = false;
  /// "cuda:0 has 15.2 GiB free", "train.memory_limit is 4 GiB"
  std::string text;
};

/// Has the ranks' GPUs connect, which they otherwise do in their first collective, and takes the memory that this costs
/// from `compute.free_bytes`. All ranks call it. False if there is nothing to connect.
bool connect_ranks(const dist::Group& group, Compute& compute);

/// The host's free memory is shared among the ranks on the machine.
MemoryBudget find_budget(const Settings& settings, const Compute& compute, std::int64_t ranks_on_machine);

/// Logs the most that this rank has held, with a warning if that is more than its limit.
void log_peak(const MemoryBudget& budget, c10::Device device);

/// While it lives, a tensor that does not fit the room throws c10::OutOfMemoryError.
class HeldTo {
 public:
  HeldTo(const MemoryBudget& budget, c10::Device device);
  ~HeldTo();
  HeldTo(const HeldTo&) = delete;
  HeldTo& operator=(const HeldTo&) = delete;

 private:
  c10::Device device_;
  bool limits_gpu_;
};

}  // namespace keel::train

#include "train/room.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <exception>

#include "core/host_memory.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/text.h"
#include "ops/accelerator.h"

namespace keel::train {
namespace {

/// A constant where the process is no larger than usual, so that a plan under a limit is the same at every start.
double program_bytes() {
  constexpr std::int64_t kUsualAtStart = std::int64_t{144} << 20;
  constexpr std::int64_t kGrowth = std::int64_t{32} << 20;  // code that has not run yet, and the libraries' buffers
  return static_cast<double>(std::max(kUsualAtStart, resident_bytes() - host_memory().held_bytes) + kGrowth);
}

}  // namespace

Room find_room(const TrainSettings& train, const Compute& compute, std::int64_t ranks_on_machine) {
  const std::int64_t share = available_memory_bytes() / ranks_on_machine;
  const std::int64_t mappable = addresses_left() / 2;  // threads and malloc's gaps take addresses too
  Room room{.host_bytes = static_cast<double>(std::min(share, mappable))};
  if (compute.device.is_cpu()) {
    room.bytes = room.host_bytes + static_cast<double>(resident_bytes());
    room.program = program_bytes();
    room.text =
        fmt::format("{} {} free{}", mappable < share ? "ulimit leaves" : "this machine has", format_bytes(room.bytes),
                    ranks_on_machine > 1 ? fmt::format(" for each of its {} ranks", ranks_on_machine) : "");
  } else {
    room.bytes = static_cast<double>(compute.free_bytes);
    room.text = fmt::format("{} has {} free", compute.device.str(), format_bytes(room.bytes));
  }
  if (!train.memory_limit) return room;
  const auto limit = static_cast<double>(train.memory_limit->bytes);
  if (limit > room.bytes) {
    // On the host, a limit also vouches for memory that others hold for the moment, or that is not counted as free.
    const auto whole = static_cast<double>(std::min(usable_memory_bytes() / ranks_on_machine, addresses_left()));
    const bool stands = compute.device.is_cpu() && limit <= whole;
    log::warn("train.memory_limit is {}, but {}; the plan is for the {}", format_bytes(limit), room.text,
              stands ? "limit" : "free memory");
    if (!stands) return room;
  }
  room.bytes = limit;
  room.is_limit = true;
  room.text = "train.memory_limit is " + format_bytes(limit);
  return room;
}

// Past its free memory a GPU refuses by itself, but Linux would kill the process.
HeldTo::HeldTo(const Room& room, c10::Device device) : device_(device), limits_gpu_(!device.is_cpu() && room.is_limit) {
  if (device.is_cpu()) limit_host_memory(static_cast<std::int64_t>(room.bytes - room.program));
  if (!limits_gpu_) return;
  const auto whole = static_cast<double>(ops::gpu_of(device).memory_bytes);
  ops::accelerator().limit_memory(device, std::min(room.bytes / whole, 1.0));
}

HeldTo::~HeldTo() {
  limit_host_memory(std::nullopt);
  if (limits_gpu_ && std::uncaught_exceptions() == 0)
    ops::accelerator().limit_memory(device_, 1);  // a failed GPU throws
}

}  // namespace keel::train

// Two GPUs made of host memory: LibTorch's PrivateUse1 device, with the emulator behind Keel's kernels. Linking this
// folder makes them the process's accelerator. A tensor on the wrong device fails as it would on a card, and so
// does a missing wait: work is queued, and runs only when something waits for it.
#pragma once

#include <c10/core/Device.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string_view>

namespace keel::stand_in {

inline constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
inline constexpr int kDevices = 2;

/// From the JSON object in the environment variable KEEL_STAND_IN, which a kernel's check inherits. machine.cpp reads
/// the facts of the cards and the faults of the kernels. With "report", the counts are printed at exit.
const nlohmann::json& options();

/// Whether the option "drops" plants this fault: the runtime then ignores "stream waits", "record_stream" or the
/// "events of pinned blocks", as if nobody had asked for them.
bool drops(std::string_view safeguard);

/// Runs all that the streams of both devices hold.
void synchronize();

/// Orders the work of streams that do not wait for each other. With 0, which is the default of the option "seed", what
/// was queued last runs first. Any other seed gives a random order.
void set_seed(std::uint64_t seed);

inline std::int64_t memory_bytes() { return std::llround(options().value("mebibytes", 200.0) * 1024 * 1024); }

/// Of a card's memory, as with the memory fraction of LibTorch's allocator for CUDA.
inline std::atomic<double> allowed_share = 1;

struct Counts {
  /// Calls that on a card would block until its queue is empty.
  std::atomic<int> waits;
  /// Operators that a card would queue, and that have run at once, after all the earlier work of their stream.
  std::atomic<int> run_at_once;
  /// Copies on a stream other than the default, and what makes each of them safe.
  std::atomic<int> side_copies, stream_waits, recorded_blocks;
  /// Given to all-reduces.
  std::atomic<std::int64_t> reduced_bytes;
  /// What Keel's kernels have read and written, of those that have run. `synchronize` runs the rest.
  std::atomic<std::int64_t> kernel_bytes;
  /// The most that the tensors on one device have held.
  std::atomic<std::int64_t> peak_bytes;
  /// A bit for each device on which CUDA would have made a context.
  std::atomic<int> contexts;
  /// The devices' clock, which each launch and each copy advances by a fixed amount when it runs.
  std::atomic<std::int64_t> microseconds;
};
inline Counts counts;

/// Once set, every call throws, as after an illegal access on a card.
inline std::atomic<bool> has_faulted;
void throw_if_faulted();

}  // namespace keel::stand_in

// The allocator of tensors on the CPU. A step frees and takes the same blocks again, and fresh pages are slow, so it
// keeps what is freed. It also counts the bytes, and holds them to a limit.
#pragma once

#include <cstdint>
#include <optional>

namespace keel {

/// Installs the allocator in LibTorch, for good. Only the command line calls this, so a program that loads the library
/// keeps its own allocator. Earlier tensors stay valid, and are not counted.
void use_host_allocator();

/// The memory of the tensors on the CPU.
struct HostMemory {
  std::int64_t live_bytes = 0;
  /// The most since the start, or since `reset_host_peak`.
  std::int64_t peak_bytes = 0;
  /// What it has taken from the system: the live tensors, and the gaps between them.
  std::int64_t held_bytes = 0;
};

HostMemory host_memory();
void reset_host_peak();

/// A tensor that would take the live bytes past the limit throws c10::OutOfMemoryError, and gaps go back to the system
/// where they would pass it. Small tensors, such as a rank's status, are never refused.
void limit_host_memory(std::optional<std::int64_t> bytes);

/// While it lives, no tensor of this thread is refused: saving a run matters more than the limit.
class IgnoreHostLimit {
 public:
  IgnoreHostLimit();
  ~IgnoreHostLimit();
  IgnoreHostLimit(const IgnoreHostLimit&) = delete;
  IgnoreHostLimit& operator=(const IgnoreHostLimit&) = delete;
};

}  // namespace keel

// The devices' global memory, as launches see it.
#pragma once

#include <cstddef>
#include <optional>

namespace keel::emulator {

struct Allocation {
  std::byte* start = nullptr;
  std::size_t bytes = 0;
  int device = 0;
};

/// The last that starts at or before the address.
std::optional<Allocation> allocation_before(const void* address);

}  // namespace keel::emulator

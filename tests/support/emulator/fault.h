#pragma once

#include <source_location>
#include <sstream>

#include "support/emulator/emulator.h"

namespace keel::emulator {

inline constexpr int kWarpSize = 32;

/// Where a kernel calls a primitive.
using Place = std::source_location;

struct Caller {
  int thread = 0;
  Place place;
};

[[noreturn, gnu::cold, gnu::noinline]] void fail(const Caller& caller, const auto&... words) {
  std::ostringstream message;
  message << caller.place.file_name() << ":" << caller.place.line() << ": thread " << caller.thread << ": ";
  (message << ... << words);
  throw Fault(message.str());
}

}  // namespace keel::emulator

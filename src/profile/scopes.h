// The names by which a profile knows the parts of a step. Outside a profile, a scope costs next to nothing.
#pragma once

#include <ATen/record_function.h>

namespace keel::profile {

inline constexpr const char* kStep = "step";
inline constexpr const char* kData = "waiting for data";
inline constexpr const char* kForward = "forward";
inline constexpr const char* kRanks = "waiting for ranks";
inline constexpr const char* kBackward = "backward";
/// Within kBackward.
inline constexpr const char* kRecompute = "recompute";
/// Within kBackward, of which all from here on is the wait for the all-reduce.
inline constexpr const char* kLastBucket = "last bucket";
inline constexpr const char* kUpdate = "update";

/// Runs `work` in a scope of that name.
decltype(auto) within(const char* name, const auto& work) {
  RECORD_USER_SCOPE(name);
  return work();
}

}  // namespace keel::profile

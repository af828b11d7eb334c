// What the library tells its user.
#pragma once

#include <gmock/gmock.h>

#include <string>

#include "keel/error.h"

namespace keel::test {

/// Matches text that holds every one of the parts.
template <class... Parts>
auto says(const Parts&... parts) {
  return testing::AllOf(testing::HasSubstr(std::string(parts))...);
}

/// The cause and the fix that `action` throws. An exception of another kind passes through, and fails the test.
template <class Kind = InputError>
std::string error_of(const auto& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

/// What `action` logs.
std::string log_of(const auto& action) {
  testing::internal::CaptureStderr();
  try {
    action();
  } catch (...) {
    testing::internal::GetCapturedStderr();
    throw;
  }
  return testing::internal::GetCapturedStderr();
}

}  // namespace keel::test

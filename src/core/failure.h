// What a user is told of any exception.
#pragma once

#include <exception>
#include <string>

#include "keel/error.h"

namespace keel {

// Exit statuses. A process that a signal stopped exits with kStopped plus the signal's number.
inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;
inline constexpr int kStopped = 128;

struct Failure {
  std::string cause;
  std::string fix;
  int status = kFailed;
  /// Whether the same command may well succeed when it is run again.
  bool is_transient = false;
};

/// A failure that was explained elsewhere, such as in another process.
class RelayedError : public Error {
 public:
  explicit RelayedError(const Failure& failure)
      : Error(failure.cause, failure.fix), status_(failure.status), is_transient_(failure.is_transient) {}

  [[nodiscard]] Failure failure() const { return {cause(), fix(), status_, is_transient_}; }

 private:
  int status_;
  bool is_transient_;
};

Failure explain(const std::exception& error);

/// Logs the failure, and returns its status.
int report(const Failure& failure);

}  // namespace keel

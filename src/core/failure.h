// Turns any exception into a cause, a fix and an exit status.
#pragma once

#include <exception>
#include <memory>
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
  /// If it is not empty, Keel's launcher restarts the ranks and passes them this, such as a smaller memory plan.
  std::string note_for_restart;
};

/// A failure that was explained elsewhere, such as in another process.
class RelayedError : public Error {
 public:
  explicit RelayedError(const Failure& failure)
      : Error(failure.cause, failure.fix), failure_(std::make_shared<const Failure>(failure)) {}

  [[nodiscard]] const Failure& failure() const { return *failure_; }

 private:
  std::shared_ptr<const Failure> failure_;  // shared, so that copying the exception cannot throw
};

Failure explain(const std::exception& error);

/// Logs the failure, and returns its status.
int report(const Failure& failure);

}  // namespace keel

// What a user is told of any exception.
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
  /// If it is not empty, the work can go on in another way: Keel's launcher starts the ranks again, and hands them
  /// this.
  std::string note_for_restart;
};

/// A failure that was explained elsewhere, such as in another process.
class RelayedError : public Error {
 public:
  explicit RelayedError(const Failure& failure)
      : Error(failure.cause, failure.fix),
        status_(failure.status),
        is_transient_(failure.is_transient),
        note_(std::make_shared<const std::string>(failure.note_for_restart)) {}

  [[nodiscard]] Failure failure() const { return {cause(), fix(), status_, is_transient_, *note_}; }

 private:
  int status_;
  bool is_transient_;
  std::shared_ptr<const std::string> note_;  // so that a copy cannot throw
};

Failure explain(const std::exception& error);

/// Logs the failure, and returns its status.
int report(const Failure& failure);

}  // namespace keel

#pragma once

#include <csignal>

namespace keel {

/// While it lives, SIGINT, SIGTERM and SIGHUP only leave a note, so that a run can save before it exits.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  /// The number of the signal that arrived first, or 0.
  [[nodiscard]] static int received();

 private:
  struct sigaction old_interrupt_{};
  struct sigaction old_terminate_{};
  struct sigaction old_hangup_{};
};

}  // namespace keel

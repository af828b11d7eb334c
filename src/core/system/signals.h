// The signals that ask a run to save and stop.
#pragma once

#include <array>
#include <csignal>
#include <string>

namespace keel {

/// While it lives, these signals are only recorded, so that a run can save before it exits.
class StopSignals {
 public:
  static constexpr std::array kAll{SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};

  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  /// The number of the signal that arrived first, or 0.
  [[nodiscard]] static int received();

 private:
  std::array<struct sigaction, kAll.size()> old_{};
};

/// Ends the process by the signal that an exit status stands for, since a shell leaves a loop only if its command dies
/// so. Returns for any other status, and in a container's first process, which cannot be ended in this way.
void die_if_stopped(int status);

/// "SIGKILL", or for a rare one "signal 31"
std::string signal_name(int signal);

}  // namespace keel

#pragma once

#include <array>
#include <csignal>
#include <string>

namespace keel {

/// While it lives, these signals only leave a note, so that a run can save before it exits.
class StopSignals {
 public:
  static constexpr std::array kAll{SIGINT, SIGTERM, SIGHUP, SIGUSR1};

  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  /// The number of the signal that arrived first, or 0.
  [[nodiscard]] static int received();

 private:
  std::array<struct sigaction, kAll.size()> old_{};
};

/// "SIGKILL", or for a rare one "signal 31"
std::string signal_name(int signal);

}  // namespace keel

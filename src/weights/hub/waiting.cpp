#include "weights/hub/waiting.h"

#include <chrono>
#include <thread>

#include "core/failure.h"
#include "core/progress.h"
#include "core/system/signals.h"

namespace keel::weights {

void stop_if_signalled() {
  const int signal = StopSignals::received();
  if (signal == 0) return;
  throw RelayedError({.cause = signal_name(signal) + " stopped the download.",
                      .fix = "The same command goes on with it.",
                      .status = kStopped + signal});
}

void pause_for(double seconds) {
  for (const Stopwatch clock; clock.seconds() < seconds;) {
    stop_if_signalled();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace keel::weights

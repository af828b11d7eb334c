// Waiting that ends.
#pragma once

#include <chrono>
#include <functional>

namespace keel::dist {

/// For LibTorch's own timeouts, which would name the ranks that wait, and take a long save for a hang. The watchdog
/// decides instead. It still fits poll(2)'s milliseconds.
inline constexpr std::chrono::milliseconds kNoTimeLimit = std::chrono::days(20);

void nap(double seconds);

/// For a process that something else is about to end.
[[noreturn]] void sleep_for_ever();

/// The time that has passed, without that for which the process was suspended, as by Ctrl-Z.
class WakingClock {
 public:
  /// Seconds since the last call. Call it several times a second.
  double lap();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// Runs `work` in a thread, and passes its exception on. False if it takes longer: the thread is then left behind, so
/// `work` must own all that it uses.
[[nodiscard]] bool finishes_within(double seconds, std::function<void()> work);

}  // namespace keel::dist

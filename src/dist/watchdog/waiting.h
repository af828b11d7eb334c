// Sleeping and timeouts.
#pragma once

#include <algorithm>
#include <chrono>
#include <future>
#include <optional>
#include <thread>
#include <utility>

namespace keel::dist {

/// For LibTorch's own timeouts, which would name the ranks that wait, and take a long save for a hang. The watchdog
/// decides instead. It still fits poll(2)'s milliseconds.
inline constexpr std::chrono::milliseconds kNoTimeLimit = std::chrono::days(20);
/// The time between two heartbeats of a rank.
inline constexpr double kHeartbeatSeconds = 0.2;
/// After this long, every process that can reach the store has read what was last written to it.
inline constexpr double kSecondsToSpread = 1.5;

inline void sleep_seconds(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

/// Measures time, leaving out that for which the process was suspended, as by Ctrl-Z.
class UnsuspendedClock {
 public:
  /// Seconds since the last call, but at most one. So call it several times a second.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::min(std::chrono::duration<double>(now - std::exchange(last_, now)).count(), 1.0);
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// Runs `work` in a thread, and passes on its result or its exception. Empty if it takes longer than `seconds`: the
/// thread is then left behind, so `work` must own all that it uses.
template <class Work>
[[nodiscard]] auto run_with_timeout(double seconds, Work work) -> std::optional<decltype(work())> {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread thread(std::move(task));
  for (UnsuspendedClock clock; result.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready;) {
    seconds -= clock.lap();
    if (seconds > 0) continue;
    thread.detach();
    return std::nullopt;
  }
  thread.join();
  return result.get();
}

}  // namespace keel::dist

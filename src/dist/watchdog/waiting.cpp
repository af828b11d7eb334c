#include "dist/watchdog/waiting.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

namespace keel::dist {

void nap(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

void sleep_for_ever() {
  while (true) std::this_thread::sleep_for(kNoTimeLimit);
}

double WakingClock::lap() {
  constexpr double kLongestLap = 1;
  const auto now = std::chrono::steady_clock::now();
  return std::min(std::chrono::duration<double>(now - std::exchange(last_, now)).count(), kLongestLap);
}

bool finishes_within(double seconds, std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> result = task.get_future();
  std::thread thread(std::move(task));
  for (WakingClock clock; result.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready;) {
    seconds -= clock.lap();
    if (seconds > 0) continue;
    thread.detach();
    return false;
  }
  thread.join();
  result.get();
  return true;
}

}  // namespace keel::dist

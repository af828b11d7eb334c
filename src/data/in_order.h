#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <future>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

namespace keel::data {

/// Computes `make(i)` for each i below `count` in threads, and hands the results to `take(i, result)` in order, on this
/// thread, until that returns false. Only a few results per thread wait at a time. Exceptions arrive in order too.
template <class Make, class Take>
void map_in_order(std::int64_t count, std::int64_t threads, const Make& make, const Take& take) {
  using Result = decltype(make(std::int64_t{0}));
  threads = std::max<std::int64_t>(std::min(threads, count), 1);
  const std::int64_t window = 4 * threads;
  std::vector<std::future<Result>> results(window);
  std::mutex mutex;
  std::condition_variable_any changed;
  std::int64_t started = 0;
  std::int64_t taken = 0;

  const auto work = [&](const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (changed.wait(lock, stop, [&] { return started < std::min(count, taken + window); }) &&
           !stop.stop_requested()) {
      const std::int64_t index = started++;
      std::packaged_task<Result()> task([&] { return make(index); });
      results[index % window] = task.get_future();
      lock.unlock();
      changed.notify_all();
      task();
      lock.lock();
    }
  };
  std::vector<std::jthread> workers(threads);
  for (std::jthread& worker : workers) worker = std::jthread(work);

  for (std::int64_t index = 0; index < count; ++index) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return started > index; });
    std::future<Result> result = std::move(results[index % window]);
    ++taken;
    lock.unlock();
    changed.notify_all();
    if (!take(index, result.get())) return;
  }
}

}  // namespace keel::data

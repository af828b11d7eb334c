// The worker threads of the loader, and of the commands that read a whole data set.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <thread>
#include <vector>

namespace keel::data {

/// Starts tasks in the order of their submission. Those that have not started when it ends are dropped. Unlike
/// c10::ThreadPool, it throws if a thread cannot be made, and does not end the process.
class WorkerPool {
 public:
  explicit WorkerPool(std::int64_t threads) : threads_(threads) {
    for (std::jthread& thread : threads_) thread = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }
  ~WorkerPool() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  /// In a pool of no threads, the task runs when its result is asked for.
  template <class Task>
  std::future<std::invoke_result_t<Task>> submit(Task task) {
    if (threads_.empty()) return std::async(std::launch::deferred, std::move(task));
    std::packaged_task<std::invoke_result_t<Task>()> packaged(std::move(task));
    auto result = packaged.get_future();
    const std::scoped_lock lock(mutex_);
    tasks_.emplace_back(std::move(packaged));
    arrived_.notify_one();
    return result;
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [&] { return !tasks_.empty(); }) && !stop.stop_requested()) {
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<std::packaged_task<void()>> tasks_;
  std::vector<std::jthread> threads_;  // last, so that they end before the rest goes
};

/// Computes `make(i)` for each i below `count` in threads, and passes the results to `take(i, result)` in order, on
/// this thread, until that returns false. Only a few results per thread wait at a time. Exceptions arrive in order too.
template <class Make, class Take>
void map_in_order(std::int64_t count, std::int64_t threads, const Make& make, const Take& take) {
  threads = std::max<std::int64_t>(std::min(threads, count), 1);
  WorkerPool pool(threads);
  std::deque<std::future<decltype(make(count))>> results;
  for (std::int64_t index = 0, next = 0; index < count; ++index, results.pop_front()) {
    for (; next < std::min(count, index + (4 * threads) + 1); ++next) {
      results.push_back(pool.submit([&make, next] { return make(next); }));
    }
    if (!take(index, results.front().get())) return;
  }
}

}  // namespace keel::data

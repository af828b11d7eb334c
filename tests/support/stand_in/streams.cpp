#include "support/stand_in/streams.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

namespace keel::stand_in {
namespace {

constexpr std::size_t kAllStreams = std::tuple_size_v<Position>;

std::size_t place_of(c10::Stream stream) { return (std::int64_t{stream.device_index()} * kStreams) + stream.id(); }

void extend(Position& position, const Position& other) {
  for (std::size_t i = 0; i < kAllStreams; ++i) position[i] = std::max(position[i], other[i]);
}

class Scheduler {
 public:
  enum class Kind : bool { kNote, kWork };

  /// Never destroyed, since static tensors may be freed after it would have been.
  static Scheduler& get() {
    static Scheduler& scheduler = *new Scheduler;
    return scheduler;
  }

  /// Returns the position after it.
  Position add(std::size_t stream, Kind kind, std::function<void()> run) {
    const std::scoped_lock lock(mutex_);
    return push(stream, kind, std::move(run));
  }

  void add_to_busy_streams(const std::function<void()>& note) {
    const std::scoped_lock lock(mutex_);
    for (std::size_t i = 0; i < kAllStreams; ++i) {
      if (!queues_[i].tasks.empty()) push(i, Kind::kNote, note);
    }
  }

  void hold_back(std::size_t stream, const Position& until) {
    const std::scoped_lock lock(mutex_);
    extend(queues_[stream].end, until);
  }

  void make_room(std::size_t stream) {
    constexpr int kDepth = 1024;  // about that of CUDA's queue of launches
    std::unique_lock lock(mutex_);
    const Queue& queue = queues_[stream];
    if (queue.work < kDepth) return;
    const Position middle = queue.tasks[queue.tasks.size() / 2].after;
    lock.unlock();
    wait_until(middle);
  }

  Position end_of(c10::DeviceIndex device) {
    const std::scoped_lock lock(mutex_);
    Position end{};
    for (int id = 0; id < kStreams; ++id) extend(end, queues_[(device * kStreams) + id].end);
    return end;
  }

  void wait_until(const Position& goal) {
    run_until(goal);
    throw_if_faulted();
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void expect(const Position& goal) {
    const std::scoped_lock lock(mutex_);
    if (is_done(goal)) return;
    extend(expected_, goal);
    if (std::exchange(has_thread_, true)) return;
    std::thread([this] { catch_up_when_idle(); }).detach();
    std::atexit([] { std::ignore = get().runner_.try_lock_for(std::chrono::seconds(2)); });  // stops that thread
  }

  void set_seed(std::uint64_t seed) {
    const std::scoped_lock lock(mutex_);
    random_ = seed == 0 ? std::nullopt : std::optional(std::mt19937_64(seed));
  }

 private:
  struct Task {
    Kind kind;
    std::function<void()> run;
    /// What must be done before it starts.
    Position after;
    /// How much work the host had queued before.
    std::int64_t number;
  };

  struct Queue {
    /// One that runs stays at the front.
    std::deque<Task> tasks;
    int work = 0;
    /// What the next task will come after.
    Position end{};
  };

  Scheduler() { set_seed(options().value("seed", 0)); }

  Position push(std::size_t stream, Kind kind, std::function<void()> run) {
    Queue& queue = queues_[stream];
    queue.tasks.push_back({.kind = kind, .run = std::move(run), .after = queue.end, .number = queued_});
    ++queue.end[stream];
    if (kind == Kind::kWork) {
      ++queue.work;
      ++queued_;
    } else if (queue.tasks.size() == 1) {
      run_notes();
    }
    return queue.end;
  }

  [[nodiscard]] bool is_done(const Position& position) const {
    for (std::size_t i = 0; i < kAllStreams; ++i) {
      if (done_[i] < position[i]) return false;
    }
    return true;
  }

  [[nodiscard]] bool can_start(std::size_t stream, Kind kind) const {
    const std::deque<Task>& tasks = queues_[stream].tasks;
    return !tasks.empty() && tasks.front().kind == kind && is_done(tasks.front().after);
  }

  void pop(std::size_t stream) {
    queues_[stream].tasks.pop_front();
    ++done_[stream];
  }

  void run_notes() {
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (std::size_t i = 0; i < kAllStreams; ++i) {
        for (; can_start(i, Kind::kNote); has_moved = true) {
          queues_[i].tasks.front().run();
          pop(i);
        }
      }
    }
  }

  /// Of the streams that are short of the goal and free to move.
  std::optional<std::size_t> choose_stream(const Position& goal) {
    std::vector<std::size_t> ready;
    for (std::size_t i = 0; i < kAllStreams; ++i) {
      if (done_[i] < goal[i] && can_start(i, Kind::kWork)) ready.push_back(i);
    }
    if (ready.empty()) return std::nullopt;
    if (random_) return ready[(*random_)() % ready.size()];
    return std::ranges::max(ready, {}, [&](std::size_t i) { return queues_[i].tasks.front().number; });
  }

  // Other threads can queue work and query events meanwhile, even if this work never ends.
  void run_until(const Position& goal) {
    std::unique_lock lock(mutex_);
    if (is_done(goal)) return;
    lock.unlock();
    const std::scoped_lock runs(runner_);
    lock.lock();
    while (const std::optional<std::size_t> stream = choose_stream(goal)) {
      Queue& queue = queues_[*stream];
      std::function<void()> work = std::move(queue.tasks.front().run);
      lock.unlock();
      const std::exception_ptr failure = failure_of(std::move(work));
      lock.lock();
      if (!failure_) failure_ = failure;
      --queue.work;
      pop(*stream);
      run_notes();
    }
  }

  static std::exception_ptr failure_of(std::function<void()> work) {
    try {
      std::exchange(work, nullptr)();
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }

  [[noreturn]] void catch_up_when_idle() {
    at::init_num_threads();
    for (std::int64_t seen = -1;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      std::unique_lock lock(mutex_);
      if (std::exchange(seen, queued_) != queued_) continue;
      const Position goal = expected_;
      lock.unlock();
      run_until(goal);
    }
  }

  /// Held by the one thread that runs work.
  std::timed_mutex runner_;
  /// For all below.
  std::mutex mutex_;
  std::array<Queue, kAllStreams> queues_;
  Position done_{}, expected_{};
  std::int64_t queued_ = 0;
  std::optional<std::mt19937_64> random_;
  std::exception_ptr failure_;
  bool has_thread_ = false;
};

}  // namespace

void enqueue(c10::Stream stream, std::function<void()> work) {
  throw_if_faulted();
  Scheduler::get().make_room(place_of(stream));
  Scheduler::get().add(place_of(stream), Scheduler::Kind::kWork, std::move(work));
}

void when_reached(c10::Stream stream, std::function<void()> note) {
  Scheduler::get().add(place_of(stream), Scheduler::Kind::kNote, std::move(note));
}

void keep_for_queued_work(const std::shared_ptr<void>& memory) {
  Scheduler::get().add_to_busy_streams([memory] {});
}

std::shared_ptr<const Event> record_event(c10::Stream stream) {
  const auto event = std::make_shared<Event>();
  event->position = Scheduler::get().add(place_of(stream), Scheduler::Kind::kNote,
                                         [event] { event->microseconds = counts.microseconds.load(); });
  return event;
}

void wait_on_stream(c10::Stream stream, const Event& event) {
  Scheduler::get().hold_back(place_of(stream), event.position);
}

void wait_for(const Event& event) { Scheduler::get().wait_until(event.position); }

void wait_for_device(c10::DeviceIndex device) { Scheduler::get().wait_until(Scheduler::get().end_of(device)); }

void reach_when_idle(const Event& event) { Scheduler::get().expect(event.position); }

void synchronize() {
  for (c10::DeviceIndex device = 0; device < kDevices; ++device) wait_for_device(device);
}

void set_seed(std::uint64_t seed) { Scheduler::get().set_seed(seed); }

}  // namespace keel::stand_in

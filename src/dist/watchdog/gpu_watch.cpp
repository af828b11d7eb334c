#include "dist/watchdog/gpu_watch.h"

#include <condition_variable>
#include <deque>

#include "core/device.h"
#include "dist/rank.h"
#include "dist/watchdog/failure_detector.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {
namespace {

/// Sleeps until the next poll. False if the thread was told to stop meanwhile.
bool wait_to_poll(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(100), [] { return false; });
  return !stop.stop_requested();
}

// This makes no call to the driver, in which it could block while a GPU hangs.
void end_process_if_gpu_hangs(const std::stop_token& stop, const Activity& activity, double timeout) {
  UnsuspendedClock clock;
  std::int64_t beats = 0;
  for (double still_for = 0; wait_to_poll(stop);) {
    const Heartbeat now = activity.read();
    const double lap = clock.lap();
    still_for = std::exchange(beats, now.gpu_beats) == now.gpu_beats ? still_for + lap : 0;
    if (still_for < timeout) continue;
    Failure failure = hung_gpu(now.device, timeout, now.gpu_stage);
    if (now.update > 0) failure.fix += kHowToRestart;
    wait_for_checkpoint(failure, [&] { return activity.read(); });
    exit_now(report(failure));
  }
}

/// The events in the stream that the GPU has not yet passed, oldest first.
class Events {
 public:
  explicit Events(c10::Device device) : stream_(current_stream(device)) {}

  void add(const std::optional<Stage>& begun) {
    c10::Event event(stream_.device_type());
    try {
      event.record(stream_);
    } catch (const std::exception& error) {
      if (is_out_of_memory(error)) return;  // a run outlives that, and the next event shows the GPU's progress
      throw;
    }
    const std::scoped_lock lock(mutex_);
    pending_.push_back({std::move(event), begun});
  }

  // With no event ahead of it, a GPU that hangs would look like one that is idle. So there is always one.
  void follow(const std::stop_token& stop, Activity& activity) {
    open_device(stream_.device());
    for (bool goes_on = true; goes_on; goes_on = wait_to_poll(stop)) {
      for (const Mark* mark = oldest(); mark != nullptr && mark->event.query(); mark = oldest()) {
        activity.change([begun = take_oldest().begun](Heartbeat& heartbeat) {
          ++heartbeat.gpu_beats;
          if (!begun) return;
          ++heartbeat.ticks;  // a new stage counts as progress
          heartbeat.gpu_stage = *begun;
        });
      }
      if (oldest() == nullptr) add(std::nullopt);
    }
  }

 private:
  struct Mark {
    c10::Event event;
    /// The stage whose work comes next.
    std::optional<Stage> begun;
  };

  /// Stays in place while other threads add more.
  const Mark* oldest() {
    const std::scoped_lock lock(mutex_);
    return pending_.empty() ? nullptr : &pending_.front();
  }

  Mark take_oldest() {
    const std::scoped_lock lock(mutex_);
    Mark mark = std::move(pending_.front());
    pending_.pop_front();
    return mark;
  }

  c10::Stream stream_;
  std::mutex mutex_;
  std::deque<Mark> pending_;
};

}  // namespace

GpuWatch::GpuWatch(c10::Device device, std::shared_ptr<Activity> activity, std::optional<double> timeout)
    : activity_(std::move(activity)) {
  const auto events = std::make_shared<Events>(device);
  activity_->change([&](Heartbeat& heartbeat) {
    heartbeat.device = device.str();
    heartbeat.gpu_beats = 1;
    heartbeat.gpu_stage = heartbeat.stage();
  });
  activity_->on_each_stage([events](const Stage& stage) { events->add(stage); });
  // If the GPU fails, the exception stays in the future. The thread that gives it work meets the same, and explains it.
  std::packaged_task<void()> task(
      [events, activity = activity_, stop = following_.get_token()] { events->follow(stop, *activity); });
  followed_ = task.get_future();
  std::thread(std::move(task)).detach();
  if (!timeout) return;
  timer_ = std::jthread(
      [this, seconds = *timeout](const std::stop_token& stop) { end_process_if_gpu_hangs(stop, *activity_, seconds); });
}

GpuWatch::~GpuWatch() {
  activity_->on_each_stage(nullptr);
  following_.request_stop();
  followed_.wait_for(std::chrono::seconds(1));  // the driver may hold that thread for ever
  activity_->change([](Heartbeat& heartbeat) { heartbeat.gpu_beats = 0; });
}

}  // namespace keel::dist

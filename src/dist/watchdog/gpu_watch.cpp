#include "dist/watchdog/gpu_watch.h"

#include <condition_variable>
#include <list>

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

/// Events in the GPU's stream, which show how far the GPU has come.
class Events {
 public:
  explicit Events(c10::Device device) : stream_(current_stream(device)) {}

  /// `begun` is the stage whose work follows the event.
  void add(const std::optional<Stage>& begun) {
    c10::Event event(stream_.device_type());
    try {
      event.record(stream_);
    } catch (const std::exception& error) {
      if (is_out_of_memory(error)) return;  // a run outlives that, and the next event shows the GPU's progress
      throw;
    }
    const std::scoped_lock lock(mutex_);
    added_.emplace_back(std::move(event), begun);
  }

  // With no event ahead of it, a GPU that hangs would look like one that is idle. So there is always one.
  void follow(const std::stop_token& stop, Activity& activity) {
    open_device(stream_.device());
    List pending;  // this thread's own, so that no lock is held in a call to the driver
    do {
      std::unique_lock lock(mutex_);
      pending.splice(pending.end(), added_);
      lock.unlock();
      for (; !pending.empty() && pending.front().first.query(); pending.pop_front()) {
        activity.change([begun = pending.front().second](Heartbeat& heartbeat) {
          ++heartbeat.gpu_beats;
          if (!begun) return;
          ++heartbeat.ticks;  // a new stage counts as progress
          heartbeat.gpu_stage = *begun;
        });
      }
      if (pending.empty()) add(std::nullopt);
    } while (wait_to_poll(stop));
  }

 private:
  using List = std::list<std::pair<c10::Event, std::optional<Stage>>>;

  c10::Stream stream_;
  std::mutex mutex_;
  List added_;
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

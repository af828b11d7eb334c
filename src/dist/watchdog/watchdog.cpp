#include "dist/watchdog/watchdog.h"

#include <spdlog/fmt/fmt.h>

#include <condition_variable>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "dist/serialization.h"

namespace keel::dist {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr const char* kFailureKey = "verdict";

std::string heartbeat_key(int rank) { return fmt::format("report/{}", rank); }

/// Writes the failure unless another process was faster, and returns the one that the store has.
FirstFailure publish(c10d::Store& store, const Failure& failure, int rank) {
  using enum FirstFailure::Source;
  store.set(kOverKey, "failed");
  const Bytes own = encode({failure, rank});  // two ranks may post the same words
  const Bytes first = store.compareSet(kFailureKey, Bytes(), own);
  return {decode(first).at(0), first == own ? kThisProcess : kAnother};
}

}  // namespace

/// Shared with the thread, which may outlive the Watchdog. The mutex is never held during a call to the store.
struct Watchdog::State {
  explicit State(Options given) : options(std::move(given)), heartbeats(options.watched) {}

  /// The thread's loop. Each round sends this rank's heartbeat, reads the others', and looks for a failure.
  void exchange_heartbeats(c10d::Store& store, int rank, Activity* activity) {
    FailureDetector detector(options.watched, options.limits);
    UnsuspendedClock clock;
    std::vector<std::string> keys{kFailureKey};
    for (int i = 0; i < options.watched; ++i) keys.push_back(heartbeat_key(options.first_watched + i));
    for (const std::string& key : keys) store.append(key, {});  // reading a key that is absent would block
    for (std::unique_lock lock(mutex); !is_stopping;) {
      is_urgent = false;
      std::optional<Failure> own = posted;
      lock.unlock();
      if (activity != nullptr) {
        activity->change([](Heartbeat& heartbeat) { ++heartbeat.beats; });
        store.set(heartbeat_key(rank), encode(activity->read()));
      }
      const std::vector<Bytes> values = store.multiGet(keys);
      std::vector<Heartbeat> newest(options.watched);
      for (int i = 0; i < options.watched; ++i) {
        if (!values[i + 1].empty()) newest[i] = decode(values[i + 1]);
      }
      std::optional<FirstFailure> found;
      if (!values.front().empty()) {
        found = {decode(values.front()).at(0), FirstFailure::Source::kAnother};
      } else {
        if (!own && options.detects) own = detector.update(newest, clock.lap());
        if (own) found = publish(store, *own, rank);
      }
      lock.lock();
      heartbeats = std::move(newest);
      if (!first_failure) first_failure = found;
      ++rounds;
      changed.notify_all();
      changed.wait_for(lock, Seconds(kHeartbeatSeconds), [&] { return is_urgent || is_stopping; });
    }
  }

  const Options options;
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Heartbeat> heartbeats;
  std::optional<Failure> posted;
  std::optional<FirstFailure> first_failure;
  std::int64_t rounds = 0;
  /// Asks for the next round at once.
  bool is_urgent = false;
  bool is_stopping = false;
  bool has_ended = false;
};

Watchdog::Watchdog(const Rendezvous& rendezvous, const Options& options, int rank, std::shared_ptr<Activity> activity)
    : store_(rendezvous.store), state_(std::make_shared<State>(options)) {
  std::thread([state = state_, rendezvous, rank, activity = std::move(activity)] {
    try {
      state->exchange_heartbeats(*rendezvous.connect(), rank, activity.get());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the store is gone, which `has_ended` tells
    }
    const std::scoped_lock lock(state->mutex);
    state->has_ended = true;
    state->changed.notify_all();
  }).detach();
}

Watchdog::~Watchdog() {
  std::unique_lock lock(state_->mutex);
  state_->is_stopping = true;
  state_->changed.notify_all();
  state_->changed.wait_for(lock, Seconds(kHeartbeatSeconds), [&] { return state_->has_ended; });
}

void Watchdog::post(const Failure& failure) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->posted) return;
  state_->posted = failure;
  state_->is_urgent = true;
  state_->changed.notify_all();
}

std::optional<FirstFailure> Watchdog::poll() {
  constexpr double kSecondsToPost = 3;
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  const double lap = clock_.lap();
  silent_for_ = std::exchange(rounds_seen_, state.rounds) == state.rounds ? silent_for_ + lap : 0;
  if (state.first_failure) return state.first_failure;
  if (state.posted && (state.has_ended || silent_for_ > kSecondsToPost)) return FirstFailure{*state.posted};
  const auto [timeout, to_join] = state.options.limits;
  if (!state.has_ended && silent_for_ < (state.rounds > 0 ? timeout : to_join) + kHeartbeatSeconds) return std::nullopt;

  const std::string& master = state.options.master;
  const std::string cause =
      fmt::format("{}, the master at {}, {}{}.", master.empty() ? state.heartbeats.at(0).who(0) : master, store_.text(),
                  state.has_ended ? "has gone" : fmt::format("has not answered for {:g} s (launch.timeout)", timeout),
                  master.empty() ? ", and was last seen " + state.heartbeats.at(0).doing() : "");
  return FirstFailure{
      {.cause = cause, .fix = fmt::format("{} {}", kHowToFindSilent, kHowToResume), .is_transient = !state.has_ended},
      FirstFailure::Source::kLostStore};
}

Heartbeat Watchdog::heartbeat_of(int rank) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->heartbeats.at(rank - state_->options.first_watched);
}

void Watchdog::flush() {
  constexpr Seconds kMostPerRound(1.5);
  std::unique_lock lock(state_->mutex);
  // The round that is under way may have begun with an older heartbeat.
  for (const std::int64_t round : {state_->rounds + 1, state_->rounds + 2}) {
    state_->is_urgent = true;
    state_->changed.notify_all();
    state_->changed.wait_for(lock, kMostPerRound, [&] { return state_->rounds >= round || state_->has_ended; });
  }
}

}  // namespace keel::dist

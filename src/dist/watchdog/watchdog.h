// One process's part in watching a job. Through the store it sends its heartbeats, reads those of other ranks, and
// learns of the job's first failure, which ends every rank.
#pragma once

#include <memory>
#include <optional>

#include "dist/launch/rendezvous.h"
#include "dist/watchdog/failure_detector.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {

struct FirstFailure {
  Failure failure;
  enum class Source : std::uint8_t { kThisProcess, kAnother, kLostStore } source = Source::kThisProcess;
};

/// A thread talks to the store, where it may block for ever. No call here waits for that thread without a limit.
class Watchdog {
 public:
  struct Options {
    /// The ranks whose heartbeats are read.
    int first_watched = 0;
    int watched = 0;
    /// Whether to run the FailureDetector. Requires that all ranks are watched.
    bool detects = false;
    FailureDetector::Limits limits;
    /// The name of the store's server. Empty for rank 0, which must then be watched by any process that polls.
    std::string master;
  };

  /// A rank gives its number and the source of its heartbeats. A launcher sends none.
  Watchdog(const Rendezvous& rendezvous, const Options& options, int rank = 0, std::shared_ptr<Activity> activity = {});
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  /// Of all the failures that the job's processes post, only the first to reach the store counts.
  void post(const Failure& failure);

  /// Call it several times a second, from one thread. A store that is gone, or silent for the timeout, is a failure.
  std::optional<FirstFailure> poll();

  /// The newest heartbeat of a watched rank.
  [[nodiscard]] Heartbeat heartbeat_of(int rank) const;

  /// Returns when the store has this rank's current heartbeat, or after a few seconds.
  void flush();

 private:
  struct State;

  Address store_;
  std::shared_ptr<State> state_;
  UnsuspendedClock clock_;
  std::int64_t rounds_seen_ = 0;
  double silent_for_ = 0;
};

}  // namespace keel::dist

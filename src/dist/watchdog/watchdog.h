// One process's part in watching a job: it reports, reads the others' reports, and learns the job's first failure.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "dist/launch/session.h"
#include "dist/watchdog/failure_detector.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {

struct Verdict {
  Failure failure;
  enum class Source : std::uint8_t { kThisProcess, kAnother, kLostStore } source = Source::kThisProcess;
};

/// A thread talks to the store, where it may block for ever. No call here waits for it.
class Watchdog {
 public:
  static constexpr double kSecondsPerBeat = 0.2;
  /// By then, every process that can reach the store has read what was last written to it.
  static constexpr double kSecondsToSpread = 1.5;

  struct Duty {
    /// In a rank: which, and what it reports.
    int rank = 0;
    std::shared_ptr<Activity> activity;
    /// The ranks whose reports are read.
    int first_watched = 0;
    int watched = 0;
    /// Requires that all ranks are watched.
    bool judges = false;
    FailureDetector::Limits limits;
    /// Who serves the store. Empty for rank 0, which must then be watched by whoever polls.
    std::string master;
  };

  Watchdog(const Session& session, const Duty& duty);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  /// Of all that the job's processes post, the first is the verdict.
  void post(const Failure& failure);

  /// Call it several times a second, from one thread. A store that is gone, or silent for the timeout, is a failure.
  std::optional<Verdict> poll();

  /// The newest, of a rank that is watched.
  [[nodiscard]] Report report_of(int rank) const;

  /// Returns when the store has this rank's report as it now is, or after a few seconds.
  void flush();

 private:
  class Courier;

  [[nodiscard]] Failure lost_store(bool has_closed) const;

  Address store_;
  Duty duty_;
  std::shared_ptr<Courier> courier_;
  WakingClock clock_;
  std::int64_t rounds_ = 0;
  double silent_for_ = 0;
};

}  // namespace keel::dist

// The life of a rank: it compares placements with the others, connects, works, and leaves or posts its failure.
#pragma once

#include <exception>
#include <memory>

#include "dist/launch/job.h"
#include "dist/watchdog/watchdog.h"

namespace keel::dist {

class Rank {
 public:
  /// Starts to send heartbeats. A process has one Rank at most.
  Rank(Assignment assignment, const Watchdog::Options& watchdog);
  ~Rank();
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  /// Returns the exit status when all ranks have done the work, or nothing if they turn out to be separate jobs. After
  /// a failure it waits to be ended. Without a config it takes that of Keel's launcher.
  std::optional<int> run(const Job& job, const std::optional<config::Config>& given);

  /// Call after `run`. If a backend hangs, as NCCL can, the process exits with `status`.
  void disconnect(int status);

  [[nodiscard]] Watchdog& watchdog() { return watchdog_; }
  [[nodiscard]] Heartbeat heartbeat() const { return activity_->read(); }
  [[nodiscard]] bool is_done() const { return heartbeat().phase == Phase::kDone; }

 private:
  [[nodiscard]] c10::Device choose_device(const config::Config& config) const;
  std::vector<RankPlacement> exchange_placements(const Job& job, const config::Config& config, c10::Device device);
  Group& connect(std::vector<RankPlacement> placements, c10::Device device);
  void wait_for_all();
  [[noreturn]] void fail(std::exception_ptr failure);
  void post(Failure failure);

  Assignment assignment_;
  std::shared_ptr<Activity> activity_;
  Watchdog watchdog_;
  StorePointer store_;
  std::optional<Group> group_;
};

/// Exits without running destructors, which would wait for collectives that never end.
[[noreturn]] void exit_now(int status);

}  // namespace keel::dist

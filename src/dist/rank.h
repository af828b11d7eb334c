// The life of a rank: it compares seats with the others, connects, works, and leaves or posts its failure.
#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "dist/job.h"
#include "dist/watchdog.h"

namespace keel::dist {

class Rank {
 public:
  /// Starts to report to the session. One per process.
  Rank(Assignment assignment, Session session, const Watchdog::Duty& duty);
  ~Rank();
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  /// Returns when all ranks have done the work. After a failure it waits to be ended.
  int run(const Job& job);

  /// Call after `run`. If a backend hangs, as NCCL can, the process exits with `status`.
  void disconnect(int status);

  [[nodiscard]] Watchdog& watchdog() { return watchdog_; }
  [[nodiscard]] bool is_done() const { return activity_->read().phase == Phase::kDone; }

 private:
  [[nodiscard]] c10::Device choose_device(const config::Config& config) const;
  [[nodiscard]] std::vector<Seat> exchange_seats(const Job& job, const config::Config& config,
                                                 c10::Device device) const;
  Group& connect(const Job& job, const config::Config& config);
  void wait_for_all();
  [[noreturn]] void fail(std::exception_ptr failure);
  void post(Failure failure);

  Assignment assignment_;
  Session session_;
  std::shared_ptr<Activity> activity_;
  Watchdog watchdog_;
  StorePointer store_;
  std::optional<Group> group_;
};

/// Without destructors, which would wait for collectives that never end.
[[noreturn]] void exit_now(int status);

}  // namespace keel::dist

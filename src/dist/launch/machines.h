// The launchers of a job meet, and number their ranks.
#pragma once

#include <optional>

#include "config/config.h"
#include "dist/launch/session.h"

namespace keel::dist {

struct Meeting {
  Session session;
  int machine = 0;
  int first_rank = 0;
  /// Of all machines.
  int ranks = 0;
};

class Machines {
 public:
  /// Machine 0 starts to serve the store. Throws InputError.
  explicit Machines(const config::Config& config);

  /// Returns when all have come, for the job's first start or a later one. Throws Error, within launch.timeout.
  [[nodiscard]] Meeting meet(int own_ranks, int restarts) const;

  /// Call before the store goes, so that the others learn how the job has ended.
  void linger() const;

 private:
  config::Config config_;
  LaunchSettings launch_;
  int index_;
  Address master_{kLoopback, 0};
  std::optional<Server> server_;
};

}  // namespace keel::dist

// Decides from the ranks' heartbeats whether the job has failed, and which rank to name. In order of precedence:
// - A rank has sent no heartbeat within the time to join.
// - A collective has failed. A rank that has fallen silent is named as the cause, or else the broken connection.
// - A rank has been silent for the timeout.
// - All ranks live, but none has made progress for the timeout. The one with the fewest collectives is named, since
//   the others wait for it, or none if all wait alike. Each micro-batch counts as progress.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/failure.h"
#include "dist/watchdog/heartbeat.h"

namespace keel::dist {

inline constexpr const char* kHowToFindSilent =
    "See whether it was stopped or killed, or its machine or the link to it is down.";
inline constexpr const char* kHowToResume = "The same command resumes a run.";
inline constexpr const char* kHowToRestart = " With launch.max_restarts, Keel restarts by itself.";

/// `whose` follows the words "the GPU".
Failure hung_gpu(const std::string& whose, double seconds, const Stage& stage);

/// After a job's failure, gives a checkpoint that is being written some time. `newest` reads the rank's heartbeat.
void wait_for_checkpoint(const Failure& failure, const std::function<Heartbeat()>& newest);

class FailureDetector {
 public:
  /// Starting and saving may show no progress for this long, or for the timeout if that is longer.
  static constexpr double kSecondsToStartOrSave = 3600;
  /// After a collective has failed, the rank that caused it has this long to post its failure or to fall silent.
  static constexpr double kSecondsForCause = 2;

  struct Limits {
    /// launch.timeout
    double timeout = 0;
    /// For a rank's first heartbeat.
    double to_join = 0;
  };

  FailureDetector(int ranks, Limits limits)
      : limits_(limits), heartbeats_(ranks), silent_for_(ranks), gpu_silent_for_(ranks) {}

  /// Takes each rank's newest heartbeat, `seconds` after the last call.
  std::optional<Failure> update(const std::vector<Heartbeat>& heartbeats, double seconds);

 private:
  /// The ranks that were last heard from at least that long ago.
  [[nodiscard]] std::vector<int> silent_ranks(double seconds) const;
  [[nodiscard]] std::optional<Failure> find_absent() const;
  [[nodiscard]] std::optional<Failure> find_broken_link() const;
  [[nodiscard]] std::optional<Failure> find_stall();
  [[nodiscard]] bool gpu_stands_still(int rank) const { return gpu_silent_for_[rank] >= limits_.timeout / 2; }
  /// The stage of the rank's GPU if that stands still, and otherwise that of its host.
  [[nodiscard]] Stage stage_of(int rank) const;
  /// `how` follows the name of the first rank.
  [[nodiscard]] Failure silence(const std::vector<int>& ranks, const std::string& how) const;

  Limits limits_;
  std::vector<Heartbeat> heartbeats_;
  std::vector<double> silent_for_, gpu_silent_for_;
  double still_for_ = 0;
  double broken_for_ = 0;
  double warned_at_ = 0;
};

}  // namespace keel::dist

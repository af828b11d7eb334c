// From the ranks' reports, whether the job is lost and by whose fault.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/failure.h"
#include "dist/watchdog/activity.h"

namespace keel::dist {

inline constexpr const char* kHowToFindSilent =
    "See whether it was stopped or killed, or its machine or the link to it is down.";
inline constexpr const char* kHowToResume = "The same command resumes a run.";
inline constexpr const char* kHowToRestart = " With launch.max_restarts, Keel restarts by itself.";

/// `whose` follows the words "the GPU".
Failure hung_gpu(const std::string& whose, double seconds, const Stage& stage);

/// After a job's failure, gives a checkpoint that is being written some time. `newest` reads the rank's report.
void let_saving_finish(const Failure& failure, const std::function<Report()>& newest);

class FailureDetector {
 public:
  /// Starting and saving may show no progress for this long, or for the timeout if that is longer.
  static constexpr double kSecondsOfPatience = 3600;
  /// A rank that has lost its link waits this long for the true cause.
  static constexpr double kSecondsForCause = 2;

  struct Limits {
    /// launch.timeout
    double timeout = 0;
    /// For a rank's first report.
    double to_join = 0;
  };

  FailureDetector(int ranks, Limits limits)
      : limits_(limits), reports_(ranks), silent_for_(ranks), gpu_silent_for_(ranks) {}

  /// Takes each rank's newest report, `seconds` after the last call.
  std::optional<Failure> consider(const std::vector<Report>& reports, double seconds);

 private:
  /// Those that were last heard from at least that long ago.
  [[nodiscard]] std::vector<int> silent_ranks(double seconds) const;
  [[nodiscard]] std::optional<Failure> absence() const;
  [[nodiscard]] std::optional<Failure> broken_link() const;
  [[nodiscard]] std::optional<Failure> standstill();
  [[nodiscard]] bool gpu_stands_still(int rank) const { return gpu_silent_for_[rank] >= limits_.timeout / 2; }
  /// The GPU's if that stands still, and otherwise the host's.
  [[nodiscard]] Stage stage_of(int rank) const;
  /// `how` follows the name of the first.
  [[nodiscard]] Failure silence(const std::vector<int>& ranks, const std::string& how) const;

  Limits limits_;
  std::vector<Report> reports_;
  std::vector<double> silent_for_, gpu_silent_for_;
  double still_for_ = 0;
  double broken_for_ = 0;
  double warned_at_ = 0;
};

}  // namespace keel::dist

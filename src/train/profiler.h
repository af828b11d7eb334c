// `--profile` records a few updates near the start. Nothing that goes wrong with it ends the run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "dist/group.h"
#include "memory/estimate.h"
#include "profile/recording.h"
#include "profile/summary.h"

namespace keel::train {

/// How many steps a recording takes: three, or fewer if they are long. Throws InputError if the memory that the plan
/// leaves does not hold one.
std::int64_t steps_to_record(const memory::MemoryEstimate& estimate);

class Profiler {
 public:
  using Show = std::function<void(const profile::Summary&)>;

  /// A profiler that records nothing.
  Profiler() = default;
  /// Each rank writes its trace into the run folder and its tables into its log. Rank 0 also calls `show`.
  Profiler(const std::filesystem::path& folder, const dist::Group& group, Show show);

  /// Chooses how many updates to record. Call it before the first step.
  void fit_to(const memory::MemoryEstimate& estimate);

  /// Runs `update` and returns its result, which is false if it was left unfinished. `left` counts the updates to go,
  /// this one included, so that a short run can cut the warm-up.
  bool step(std::int64_t left, const std::function<bool()>& update);

  /// Ends a recording early, before work that would swamp it.
  void interrupt();
  /// For a run that has run out of memory. A recording ends with the update that is under way.
  void cancel();
  /// Call it when the run is saved. Warns if no update was recorded.
  void finish();

 private:
  void start();
  void report(profile::Recording& recording) const;

  bool pending_ = false;
  c10::Device device_ = c10::kCPU;
  std::filesystem::path trace_;
  Show show_;
  std::int64_t wanted_ = 0;
  std::int64_t warmed_ = 0;
  std::int64_t recorded_ = 0;
  std::optional<profile::Recording> recording_;
};

}  // namespace keel::train

// What a rank is doing, as it tells the watchdog.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

namespace keel::dist {

enum class Phase : std::uint8_t {
  kStarting,
  kConnecting,
  kLoading,
  kForward,
  kBackward,
  kAllReduce,
  kUpdating,
  kEvaluating,
  kSaving,
  kWaiting,
  kDone,
};

/// How far a rank's host, or its GPU, has come. The fields are those of a Report.
struct Stage {
  /// "in the all-reduce, at update 13"
  [[nodiscard]] std::string text() const;

  Phase phase = Phase::kStarting;
  std::int64_t update = 0;
  std::int64_t collectives = 0;
};

struct Report {
  /// "rank 1 (pid 4242 on gpu03, cuda:1)"
  [[nodiscard]] std::string who(int rank) const;
  [[nodiscard]] Stage stage() const { return {phase, update, collectives}; }
  [[nodiscard]] std::string doing() const { return stage().text(); }
  /// " That rank's output is in FILE.", or nothing before it has a file.
  [[nodiscard]] std::string where_to_look() const;

  /// Whether ending it now would cost a checkpoint.
  [[nodiscard]] bool is_saving() const { return phase == Phase::kSaving || writes; }

  std::string host;
  std::int64_t pid = 0;
  std::string device;
  Phase phase = Phase::kStarting;
  /// From 1; 0 outside training.
  std::int64_t update = 0;
  /// A checkpoint, in the background.
  bool writes = false;
  /// Rises with every piece of work.
  std::int64_t ticks = 0;
  /// Those begun. The rank with the fewest is the one that the others wait for.
  std::int64_t collectives = 0;
  /// Rises as long as the process lives. 0 means that it has not been heard from.
  std::int64_t beats = 0;
  /// Rises as long as its GPU finishes what it is given. 0 means that no GPU is watched.
  std::int64_t gpu_beats = 0;
  /// The last stage whose work the GPU has begun.
  Stage gpu_stage;
  /// Why a collective failed. That is most often the echo of another rank's end.
  std::string broken_link;
  /// Its files in the run folder, once that exists.
  std::string output, log;
};

/// A report that several threads keep up to date.
class Activity {
 public:
  /// `on_change` gets the report after each `change` and `enter`.
  explicit Activity(std::function<void(const Report&)> on_change) : on_change_(std::move(on_change)) {}

  template <class Change>
  void change(const Change& apply) {
    const std::scoped_lock lock(mutex_);
    apply(report_);
    on_change_(report_);
  }

  /// Counts as progress. Returns the phase before.
  Phase enter(Phase phase);
  void begin_collective();
  void note_broken_link(const std::string& why);

  /// Called after each `enter` and `begin_collective`, by the same thread. It may block.
  void on_each_stage(std::function<void(const Stage&)> mark);
  /// The GPU has passed an event, and with it may have begun a stage, which counts as progress.
  void note_gpu_progress(const std::optional<Stage>& begun);

  [[nodiscard]] Report read() const;

 private:
  void mark_stage(std::unique_lock<std::mutex> lock) const;

  std::function<void(const Report&)> on_change_;
  std::function<void(const Stage&)> mark_;
  mutable std::mutex mutex_;
  Report report_;
};

}  // namespace keel::dist

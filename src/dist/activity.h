// What a rank is doing, as it tells the watchdog.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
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

struct Report {
  /// "rank 1 (pid 4242 on gpu03, cuda:1)"
  [[nodiscard]] std::string who(int rank) const;
  /// "in the all-reduce, at update 13"
  [[nodiscard]] std::string doing() const;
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

  [[nodiscard]] Report read() const;

 private:
  std::function<void(const Report&)> on_change_;
  mutable std::mutex mutex_;
  Report report_;
};

}  // namespace keel::dist

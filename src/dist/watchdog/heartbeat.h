// What a rank is doing: the heartbeat that it sends to the watchdog, and the record that outlives its crash.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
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

/// How far a rank's host, or its GPU, has come. The fields are those of a Heartbeat.
struct Stage {
  /// "in the all-reduce, at update 13"
  [[nodiscard]] std::string text() const;

  Phase phase = Phase::kStarting;
  std::int64_t update = 0;
  std::int64_t collectives = 0;
};

struct Heartbeat {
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
  /// Whether it is writing a checkpoint in the background.
  bool writes = false;
  /// Rises with every piece of work.
  std::int64_t ticks = 0;
  /// The collectives that it has begun. The rank with the fewest is the one that the others wait for.
  std::int64_t collectives = 0;
  /// Rises as long as the process lives. 0 means that it has not been heard from.
  std::int64_t beats = 0;
  /// Rises as long as its GPU finishes what it is given. 0 means that no GPU is watched.
  std::int64_t gpu_beats = 0;
  /// The last stage whose work the GPU has begun.
  Stage gpu_stage;
  /// Why a collective failed. Most often another rank has ended.
  std::string broken_link;
  /// Its files in the run folder, once that exists.
  std::string output, log;
};

/// Memory that Keel's launcher shares with a rank. A rank's last heartbeat is a few updates old when it crashes, and
/// would not tell where that happened. Both functions return null where the system has no shared memory to give.
struct CrashRecord {
  /// The memory is freed with the last process that has it.
  static std::shared_ptr<CrashRecord> create();
  static std::shared_ptr<CrashRecord> attach(int id);

  int id;
  std::atomic<Phase> phase;
  std::atomic<std::int64_t> update;
  std::atomic<bool> writes;
};

/// This rank's next heartbeat, which several threads keep up to date.
class Activity {
 public:
  explicit Activity(std::shared_ptr<CrashRecord> crash_record = nullptr);

  void change(const std::function<void(Heartbeat&)>& apply);
  [[nodiscard]] Heartbeat read() const;

  /// Counts as progress. Returns the phase before.
  Phase enter(Phase phase);
  void begin_collective();
  /// Only the first reason is kept.
  void note_broken_link(const std::string& why);

  /// `listener` is called after each `enter` and `begin_collective`, by the same thread. It may block.
  void on_each_stage(std::function<void(const Stage&)> listener);

 private:
  void advance(const std::function<void(Heartbeat&)>& apply);

  std::shared_ptr<CrashRecord> crash_record_;
  std::function<void(const Stage&)> listener_;
  mutable std::mutex mutex_;
  Heartbeat heartbeat_;
};

}  // namespace keel::dist

// The process group: this process's rank, the world size, and the collectives. A process on its own is a group of one.
// Gradients are reduced in reducer.h, and launch/job.h starts the ranks.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/system/signals.h"
#include "dist/launch/placement.h"
#include "dist/watchdog/gpu_watch.h"
#include "dist/watchdog/heartbeat.h"
#include "keel/weights.h"

namespace keel::dist {

struct Backends;

/// What every rank throws when all know of a failure.
struct SharedFailure : std::exception {
  explicit SharedFailure(std::exception_ptr own) : to_report(std::move(own)) {}

  /// Null in all ranks but one.
  std::exception_ptr to_report;
};

/// All ranks must call the collectives in the same order. Only the broadcast and the all-reduce involve a GPU.
class Group {
 public:
  /// A process on its own, with all the cores.
  explicit Group(c10::Device device);
  Group(Assignment assignment, std::vector<RankPlacement> placements, c10::Device device,
        std::shared_ptr<Backends> backends, std::shared_ptr<Activity> activity);

  [[nodiscard]] int rank() const { return assignment_.rank; }
  [[nodiscard]] int world_size() const { return static_cast<int>(placements_.size()); }
  /// Rank 0 alone prints, and reads and writes the run.
  [[nodiscard]] bool is_main_rank() const { return rank() == 0; }
  [[nodiscard]] const std::vector<RankPlacement>& placements() const { return placements_; }
  [[nodiscard]] c10::Device device() const { return device_; }
  /// This rank's share of the machine's cores.
  [[nodiscard]] std::int64_t cores() const { return cores_; }
  /// The local world size.
  [[nodiscard]] std::int64_t local_world_size() const;

  /// Whether the launcher has started the ranks again, after a failure.
  [[nodiscard]] bool is_restart() const { return assignment_.rendezvous.restarts > 0; }
  /// The last Failure::note_for_restart of the job, if it has had one.
  [[nodiscard]] const std::string& restart_note() const { return assignment_.note; }

  /// False in a process that no launcher has started, which has no backends.
  [[nodiscard]] bool is_distributed() const { return backends_ != nullptr; }
  [[nodiscard]] const std::shared_ptr<Backends>& backends() const { return backends_; }
  /// "Gloo" or "NCCL": the backend that carries the gradients. Requires backends.
  [[nodiscard]] std::string backend_name() const;

  // Progress, for the watchdog.
  [[nodiscard]] const std::shared_ptr<Activity>& activity() const { return activity_; }
  void enter(Phase phase) const { activity_->enter(phase); }
  void count_update(std::int64_t update) const;
  /// While the result lives, a GPU that hangs for `timeout` seconds ends the job. Null on the CPU. Open the device
  /// first.
  [[nodiscard]] std::unique_ptr<GpuWatch> watch_gpu(double timeout) const;
  /// While the result lives, in any thread, this rank writes a checkpoint, which the job's end should wait for.
  [[nodiscard]] std::shared_ptr<void> mark_writing() const;

  /// Starts a collective. The function that it returns waits for the host tensors of all ranks, stacked.
  [[nodiscard]] std::function<at::Tensor()> start_all_gather(const at::Tensor& host) const;
  [[nodiscard]] std::vector<nlohmann::json> all_gather_object(const nlohmann::json& own) const;
  /// Returns the value that rank 0 has passed.
  [[nodiscard]] nlohmann::json broadcast_object(const nlohmann::json& own) const;
  /// Overwrites the tensors with rank 0's. They are on the host, or on this rank's device.
  void broadcast(const NamedTensors& tensors) const;
  /// Sums a tensor on this rank's device over the ranks, in place. Requires backends. A `factor`, which requires NCCL,
  /// multiplies each rank's values first: over one rank, NCCL launches a kernel for no other all-reduce.
  void all_reduce(const at::Tensor& tensor, std::optional<double> factor = std::nullopt) const;
  void barrier() const;

  /// For a failure that all ranks know of. Exactly one passes it, and the others null.
  [[noreturn]] void fail_together(const std::exception_ptr& own) const;
  /// The same for one that each has found by itself. Rank 0 describes it.
  [[noreturn]] void fail_together(const std::function<Error()>& describe) const;

  /// From now until the process has left the group, a stop signal is only recorded.
  void catch_stop_signals() { signals_.emplace(); }

  /// From now on this rank's stray output goes to one file and its log to the other, which may be the same.
  void keep_output(const std::filesystem::path& output, const std::filesystem::path& log) const;

 private:
  Assignment assignment_;
  std::vector<RankPlacement> placements_;
  c10::Device device_;
  std::int64_t cores_;
  std::shared_ptr<Backends> backends_;
  std::shared_ptr<Activity> activity_;
  std::optional<StopSignals> signals_;
};

}  // namespace keel::dist

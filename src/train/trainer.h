// The one training loop. Every rank runs it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "data/damage_log.h"
#include "memory/estimate.h"
#include "run/run_writer.h"
#include "train/monitor.h"
#include "train/normaliser.h"
#include "train/outcome.h"
#include "train/profiler.h"
#include "train/tasks/task.h"

namespace keel::train {

class Trainer {
 public:
  /// The engine stands at `progress`, and it and the schedule follow the memory plan. Only rank 0 has a folder, which
  /// has begun.
  Trainer(const Settings& settings, const dist::Group& group, const Task& task, UpdateSchedule& schedule,
          Engine& engine, RunFolder* folder, const Progress& progress, const MemoryEstimate& memory,
          Profiler& profiler);

  /// Trains to the end, to train.stop_after or to a stop signal, and saves.
  Outcome run();

 private:
  enum class Signals : bool { kIgnore, kHeed };

  /// In this call, which train.stop_after may end.
  [[nodiscard]] std::int64_t updates_to_go() const;
  /// False, with the model as it was, if a stop signal came first.
  bool train_step();
  /// Accumulates all but the last micro-batch of an update, and returns that, unless it heeds a stop signal first.
  std::optional<Batch> work_alone(std::vector<data::Damage>& damaged, Signals signals);
  /// The same up to the last loss, for an update on which the ranks have voted.
  at::Tensor work_again();
  data::LoadedBatch next_micro_batch();
  /// Whenever `work` runs out of memory, drops the update so far, takes a smaller plan and calls it with true.
  void until_it_fits(const std::function<void(bool is_retry)>& work);
  void take_smaller_plan();
  void check_damage(const std::vector<data::Damage>& damaged);
  void evaluate_and_save_if_due();
  IsBest evaluate();
  Outcome finish();
  /// For work that leaves the engine's state whole when it throws, so that the updates before it need not be lost.
  void saving_on_failure(const std::function<void()>& work);
  void save_what_stands();

  const Settings& settings_;
  const dist::Group& group_;
  const data::TrainingData& data_;
  UpdateSchedule& schedule_;
  Engine& engine_;
  Progress progress_;
  const Workload& work_;
  MemoryPlan plan_;
  std::unique_ptr<RunWriter> writer_;  // null in the other ranks
  Monitor monitor_;
  Normaliser normalise_;
  Evaluator evaluator_;
  Profiler& profiler_;
  data::DamageLog damage_;
  std::unique_ptr<data::Loader> loader_;  // made at its first use under each plan
};

}  // namespace keel::train

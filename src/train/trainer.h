// The one training loop, which every rank runs for any task.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "run/mistake_writer.h"
#include "run/run_writer.h"
#include "runtime/rank_status.h"
#include "train/monitor.h"
#include "train/profiler.h"
#include "train/tasks/task.h"

namespace keel::train {

/// How a call of the trainer ended. In each case the run is saved.
struct Outcome {
  std::int64_t step = 0;
  bool finished = false;
  /// The signal that stopped it, or 0.
  int signal = 0;
  /// In rank 0, the evaluation of the weights at `step`, if they had one.
  std::optional<run::EvalRow> evaluation;
};

class Trainer {
 public:
  /// The engine stands at `progress`, and it and the schedule follow the memory plan. Only rank 0 has a writer.
  Trainer(const Task& task, const memory::MemoryEstimate& estimate, UpdateSchedule& schedule, Engine& engine,
          run::Progress& progress, run::RunWriter* writer, Profiler& profiler, const dist::Group& group);

  /// Trains to the end, to train.stop_after or to a stop signal, and saves.
  Outcome run();

 private:
  /// Makes one update. Returns false, with the model as it was, if a stop signal came first.
  bool step();
  Batch next_batch(std::int64_t part);
  void sync_ranks();
  /// Runs a step's forward and backward passes, and handles whatever cuts them short. False after a stop signal.
  bool with_recovery(const std::function<void()>& passes);
  void take_smaller_plan();

  void evaluate_and_save_if_due();
  run::IsBest evaluate();
  /// Logs the epoch's training loss, and then `scores`.
  void log_epoch(const std::string& scores);
  Outcome finish();
  /// For work that leaves the engine's state whole when it throws, so that the updates before it need not be lost.
  void saving_on_failure(const std::function<void()>& work);
  void save_after_failure();

  const Task& task_;
  const memory::Workload& work_;
  const Settings& settings_;
  memory::MemoryPlan plan_;
  UpdateSchedule& schedule_;
  Engine& engine_;
  run::Progress& progress_;
  run::RunWriter* writer_;
  Profiler& profiler_;
  const dist::Group& group_;
  Monitor monitor_;
  data::DeviceTransform transform_;
  eval::Evaluator evaluator_;
  run::MistakeWriter mistakes_{settings_};
  data::DamageLog damage_;
  std::unique_ptr<runtime::RankStatus> status_;  // of the step that is under way
  std::unique_ptr<data::Loader> loader_;         // made at its first use under each plan and in each stage
  /// The step at which the run was resumed, if that lies within the current epoch. Otherwise zero.
  std::int64_t resumed_at_ = 0;
};

}  // namespace keel::train

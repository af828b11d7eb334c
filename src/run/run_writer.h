// What rank 0 writes as a run goes on, and when: metrics, checkpoints and the final weights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "run/metrics_file.h"
#include "run/run_folder.h"
#include "train/engine.h"

namespace keel::train {

class RunWriter {
 public:
  /// The folder has begun, and the engine stands at `progress`. The caller keeps that up to date.
  RunWriter(RunFolder& folder, const dist::Group& group, const Engine& engine, const Progress& progress);

  void write(const TrainRow& row) { metrics_.write(row); }
  /// Also each class's results, if a head was scored.
  void write(const EvalRow& row, const std::vector<std::string>& class_names);

  /// Starts to write a checkpoint, unless there is one already.
  void save(IsBest is_best = IsBest::kNo);
  /// Throws Error if that has failed. Does not wait for it.
  void check() { folder_.check_saving(); }
  void finish_saving() { folder_.finish_saving(); }
  void follow(const MemoryPlan& plan) { folder_.follow(plan); }
  void save_model();

  /// Of the weights as they are, if they have been evaluated.
  [[nodiscard]] std::optional<EvalRow> evaluation() const;
  /// Whether the last that these weights computed was not finite.
  [[nodiscard]] bool diverged() const;
  /// The error for a run whose weights have not changed since `step`.
  [[nodiscard]] Error divergence_since(std::int64_t step, const std::string& cause);

 private:
  RunFolder& folder_;
  const dist::Group& group_;
  const Engine& engine_;
  const Progress& progress_;
  std::string saved_progress_;
  MetricsFile metrics_;
};

}  // namespace keel::train

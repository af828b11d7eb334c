// The one training loop.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "data/damage_log.h"
#include "data/data_set.h"
#include "train/evaluation.h"
#include "train/monitor.h"
#include "train/outcome.h"
#include "train/run_folder.h"

namespace keel::train {

class Trainer {
 public:
  /// The folder has begun, and the learner stands at `progress`.
  Trainer(const Settings& settings, const Compute& compute, const data::TrainingData& data, const Timetable& timetable,
          Learner& learner, RunFolder& folder, const Progress& progress);

  /// Trains to the end, to train.stop_after or to a stop signal, and saves.
  Outcome run();

 private:
  /// False, with the model as it was, if a stop signal came first.
  bool train_step(data::Loader& loader);
  void check_damage(const data::LoadedBatch& batch);
  void evaluate_and_save_if_due();
  void evaluate();
  void save();
  /// For work that leaves the learner's state whole when it throws, so that the updates before it need not be lost.
  void saving_on_failure(const std::function<void()>& work);
  /// Of the weights as they are, if they have been evaluated.
  [[nodiscard]] std::optional<EvalRow> evaluation() const;
  /// Whether the last that these weights computed was not finite.
  [[nodiscard]] bool diverged() const;

  const Settings& settings_;
  const data::TrainingData& data_;
  const Timetable& timetable_;
  Learner& learner_;
  RunFolder& folder_;
  Progress progress_;
  std::string saved_progress_;
  MetricsFile metrics_;
  Monitor monitor_;
  Normaliser normalise_;
  Evaluator evaluator_;
  data::DamageLog damage_;
};

}  // namespace keel::train

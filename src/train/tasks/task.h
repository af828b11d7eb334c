// What a run learns from, and is examined on: its images, and their labels or a teacher.
#pragma once

#include <cstdint>
#include <memory>

#include "config/config.h"
#include "data/data_set.h"
#include "distill/teacher.h"
#include "eval/evaluator.h"
#include "keel/objective.h"

namespace keel::train {

struct Task {
  /// Its classes are those of the model's head: the teacher's under distill.method=logits, and none under features.
  data::TrainingData data;
  /// Without images if there is nothing to evaluate on.
  EvalSet eval_set;
};

/// Opens data.root, and gives model.classes its value. `teacher` is null in a run without one. Throws InputError.
Task open_task(config::Config& config, const Teacher* teacher, const data::History& history = {});

/// The teacher has been loaded, and outlives the result.
std::unique_ptr<Objective> make_objective(const Settings& settings, Backbone& model, const Teacher* teacher,
                                          c10::Device device);

}  // namespace keel::train

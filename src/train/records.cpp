#include "train/records.h"

#include "train/divergence.h"

namespace keel::train {

Records::Records(RunFolder& folder, const dist::Group& group, const Learner& learner, const Progress& progress)
    : folder_(folder),
      group_(group),
      learner_(learner),
      progress_(progress),
      saved_progress_(progress.step > 0 ? progress.to_json() : ""),
      metrics_(folder.files().metrics(), progress) {}

void Records::write(const EvalRow& row, const std::vector<std::string>& class_names) {
  metrics_.write(row);
  if (!row.score.classifies) return;
  io::write_class_results(folder_.files().folder(),
                          {.step = row.step, .classes = io::results_by_class(row.score.confusion, class_names)});
}

void Records::save(IsBest is_best) {
  if (progress_.to_json() == saved_progress_) return;
  folder_.start_saving(learner_.state(), progress_, is_best, diverged() ? OldOnes::kKeep : OldOnes::kRemove, group_);
  saved_progress_ = progress_.to_json();
}

void Records::save_model() { folder_.save_model(learner_.weights(), progress_.step); }

std::optional<EvalRow> Records::evaluation() const {
  return progress_.evaluated_step == progress_.step ? metrics_.last_evaluation() : std::nullopt;
}

bool Records::diverged() const {
  const std::optional<EvalRow> row = evaluation();
  return row ? !row->score.is_finite() : progress_.skipped_in_a_row > 0;
}

Error Records::divergence_since(std::int64_t step, const std::string& cause) {
  finish_saving();
  return divergence(cause, folder_.files(), step);
}

}  // namespace keel::train

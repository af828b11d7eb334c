#include "run/run_writer.h"

#include "run/divergence.h"

namespace keel::train {

RunWriter::RunWriter(RunFolder& folder, const dist::Group& group, const Engine& engine, const Progress& progress)
    : folder_(folder),
      group_(group),
      engine_(engine),
      progress_(progress),
      saved_progress_(progress.step > 0 ? progress.to_json() : ""),
      metrics_(folder.files().metrics(), progress) {}

void RunWriter::write(const EvalRow& row, const std::vector<std::string>& class_names) {
  metrics_.write(row);
  if (!row.score.classifies) return;
  io::write_class_results(folder_.files().folder(),
                          {.step = row.step, .classes = io::results_by_class(row.score.confusion, class_names)});
}

void RunWriter::save(IsBest is_best) {
  if (progress_.to_json() == saved_progress_) return;
  folder_.start_saving(engine_.state(), progress_, is_best, diverged() ? OldOnes::kKeep : OldOnes::kRemove, group_);
  saved_progress_ = progress_.to_json();
}

void RunWriter::save_model() { folder_.save_model(engine_.weights(), progress_.step); }

std::optional<EvalRow> RunWriter::evaluation() const {
  return progress_.evaluated_step == progress_.step ? metrics_.last_evaluation() : std::nullopt;
}

bool RunWriter::diverged() const {
  const std::optional<EvalRow> row = evaluation();
  return row ? !row->score.is_finite() : progress_.skipped_in_a_row > 0;
}

Error RunWriter::divergence_since(std::int64_t step, const std::string& cause) {
  finish_saving();
  return divergence(cause, folder_.files(), step);
}

}  // namespace keel::train

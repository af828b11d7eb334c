#include "train/trainer.h"

#include <cmath>

#include "core/device.h"
#include "core/log.h"
#include "core/signals.h"
#include "core/text.h"
#include "models/registry.h"
#include "train/divergence.h"
#include "train/machine_use.h"

namespace keel::train {

Trainer::Trainer(const Settings& settings, const Compute& compute, const data::TrainingData& data,
                 const Timetable& timetable, Learner& learner, RunFolder& folder, const Progress& progress)
    : settings_(settings),
      data_(data),
      timetable_(timetable),
      learner_(learner),
      folder_(folder),
      progress_(progress),
      saved_progress_(progress.step > 0 ? progress.to_json() : ""),
      metrics_(folder.files().metrics(), progress),
      monitor_(settings.train, timetable, learner, progress_, metrics_, folder.files()),
      normalise_(settings.data, compute.device),
      evaluator_(settings, compute) {}

Outcome Trainer::run() {
  data::Loader loader(timetable_.remaining_work(progress_, data_.train, data::Transform::for_training(settings_)),
                      loader_workers(settings_.data), learner_.compute().device);
  evaluate_and_save_if_due();  // a stop may have cut an evaluation short
  while (!loader.done() && train_step(loader)) {
    evaluate_and_save_if_due();
    if (progress_.step == settings_.train.stop_after) break;
  }
  monitor_.catch_up();
  save();

  const bool evaluated = progress_.evaluated_step == progress_.step;
  const bool finished = timetable_.updates_left(progress_) == 0 && (evaluated || !data_.validation);
  if (finished && diverged()) {
    throw divergence(fmt::format("the run ends at step {} with a model whose {} is not finite (NaN or infinity).",
                                 progress_.step, evaluation() ? "loss" : "gradient"),
                     folder_.files(), progress_.step - progress_.skipped_in_a_row);
  }
  folder_.save_model(models::parameters_of(learner_.model()));
  return {.step = progress_.step, .finished = finished, .signal = StopSignals::received(), .evaluation = evaluation()};
}

bool Trainer::train_step(data::Loader& loader) {
  for (std::int64_t part = 0; part < timetable_.micro_batches(); ++part) {
    if (StopSignals::received() != 0) return false;
    saving_on_failure([&] {
      const data::LoadedBatch batch = loader.next();
      check_damage(batch);
      learner_.accumulate(normalise_(batch, settings_.train.batch_size));
      monitor_.count_images(std::ssize(batch.indices));
    });
  }
  const double rate = timetable_.rate(progress_);
  const UpdateReport report = learner_.update(rate);
  timetable_.advance(progress_);
  monitor_.record(report, rate);
  return true;
}

void Trainer::check_damage(const data::LoadedBatch& batch) {
  damage_.note(batch.damaged);
  const double share = settings_.data.max_damaged;
  if (static_cast<double>(damage_.count()) <= std::ceil(share * static_cast<double>(data_.train->size()))) return;
  throw Error(
      fmt::format("{} of {} cannot be read, which is more than {:g}% (data.max_damaged).", with_commas(damage_.count()),
                  count_of(data_.train->size(), "training image"), 100 * share),
      "Repair the files that are named above, or raise data.max_damaged. The same command then resumes the run.");
}

void Trainer::evaluate_and_save_if_due() {
  const std::optional<std::int64_t>& every = settings_.train.checkpoint_every;
  const bool at_boundary = timetable_.ends_epoch(progress_) || timetable_.updates_left(progress_) == 0;
  const bool due = at_boundary || (every && progress_.step % *every == 0);
  if (progress_.step == 0 || !due) return;
  monitor_.catch_up();
  if (at_boundary && data_.validation && progress_.evaluated_step != progress_.step) {
    saving_on_failure([&] { evaluate(); });
  }
  if (!diverged()) save();
  monitor_.restart_clock();
}

void Trainer::evaluate() {
  const auto score = evaluator_.score(learner_.model(), data_.validation, "evaluating");
  if (!score) return;
  EvalRow row{.step = progress_.step, .epoch = timetable_.last_epoch(progress_), .score = *score};
  if (optim::Ema* ema = learner_.ema()) {
    const optim::Ema::Applied averaged(*ema);
    row.ema = evaluator_.score(learner_.model(), data_.validation, "evaluating the EMA");
    if (!row.ema) return;
  }
  metrics_.write(row);
  log::info("epoch {}, step {}: {}{}", row.epoch + 1, row.step, score->text(),
            row.ema ? fmt::format("; EMA top-1 {:.2f}%", row.ema->top1) : "");
  progress_.evaluated_step = progress_.step;
  if (score->top1 <= progress_.best_top1.value_or(-1) || !std::isfinite(score->loss)) return;
  progress_.best_top1 = score->top1;
  metrics_.sync();
  folder_.save_best(learner_.state(), progress_);
}

void Trainer::save() {
  if (progress_.to_json() == saved_progress_) return;
  metrics_.sync();
  folder_.save(learner_.state(), progress_);
  saved_progress_ = progress_.to_json();
  if (!diverged()) folder_.remove_old_checkpoints();
}

void Trainer::saving_on_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception&) {
    try {
      monitor_.catch_up();
      if (progress_.step > 0) save();
    } catch (const std::exception& error) {  // the first failure is the one to report
      log::warn("step {} could not be saved: {}", progress_.step, first_line_of(error));
    }
    throw;
  }
}

std::optional<EvalRow> Trainer::evaluation() const {
  return progress_.evaluated_step == progress_.step ? metrics_.last_evaluation() : std::nullopt;
}

bool Trainer::diverged() const {
  const std::optional<EvalRow> row = evaluation();
  return row ? !std::isfinite(row->score.loss) : progress_.skipped_in_a_row > 0;
}

}  // namespace keel::train

#include "train/trainer.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <utility>

#include "core/device.h"
#include "core/log.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "memory/out_of_memory.h"
#include "profile/scopes.h"
#include "runtime/machine_use.h"
#include "runtime/rank_log.h"
#include "runtime/rank_status.h"

namespace keel::train {

using dist::Phase;

Trainer::Trainer(const Settings& settings, const dist::Group& group, const Task& task, UpdateSchedule& schedule,
                 Engine& engine, RunFolder* folder, const Progress& progress, const MemoryEstimate& memory,
                 Profiler& profiler)
    : settings_(settings),
      group_(group),
      data_(task.data),
      schedule_(schedule),
      engine_(engine),
      progress_(progress),
      work_(memory.work),
      plan_(memory.plan),
      writer_(folder != nullptr ? std::make_unique<RunWriter>(*folder, group, engine, progress_) : nullptr),
      monitor_(settings.train, group, schedule, engine, progress_, writer_.get()),
      normalise_(settings.data, engine.compute().device),
      evaluator_(task.eval_set, settings, engine.compute(), group, plan_.evaluation_batch),
      profiler_(profiler) {
  if (writer_) writer_->follow(plan_);
}

Outcome Trainer::run() {
  evaluate_and_save_if_due();  // a stop may have cut an evaluation short
  const bool has_stopped = group_.is_restart() && progress_.step == settings_.train.stop_after;
  while (!has_stopped && schedule_.updates_left(progress_) > 0 &&
         profiler_.step(updates_to_go(), [&] { return train_step(); })) {
    evaluate_and_save_if_due();
    if (progress_.step == settings_.train.stop_after) break;
  }
  monitor_.catch_up();
  return finish();
}

std::int64_t Trainer::updates_to_go() const {
  const std::int64_t until_stop = settings_.train.stop_after.value_or(0) - progress_.step;
  const std::int64_t left = schedule_.updates_left(progress_);
  return until_stop > 0 ? std::min(until_stop, left) : left;
}

// No gradient leaves a rank before all have voted to go on. The last forward pass hides the time that this takes.
bool Trainer::train_step() {
  group_.count_update(progress_.step + 1);
  monitor_.begin_own_work();
  bool goes_on = false;
  saving_on_failure([&] {
    std::optional<Batch> last;
    at::Tensor loss;
    const auto last_forward = [&](bool is_retry) {
      loss = is_retry ? work_again() : engine_.forward(std::exchange(last, {}).value_or(Batch()));
    };
    const RankStatus vote(group_, [&](auto& damaged) {
      until_it_fits([&](bool /*is_retry*/) { last = work_alone(damaged, Signals::kHeed); });
      if (last && !smaller_plan(work_, plan_)) until_it_fits(last_forward);  // so that all can save if it fails
    });
    if (last) until_it_fits(last_forward);
    monitor_.end_own_work(Moment(engine_.compute().device));
    const RankStatus::Result result = vote.result();
    monitor_.begin_own_work();
    check_damage(result.damaged);
    goes_on = result.signal == 0;
    if (!goes_on) return;
    until_it_fits([&](bool is_retry) {
      monitor_.end_own_work(engine_.last_backward(is_retry ? work_again() : std::exchange(loss, {})));
    });
  });
  if (!goes_on) return false;
  const double rate = schedule_.rate(progress_);
  const UpdateReport report = engine_.update(rate);
  schedule_.advance(progress_);
  monitor_.record(report, rate);
  return true;
}

std::optional<Batch> Trainer::work_alone(std::vector<data::Damage>& damaged, Signals signals) {
  damaged.clear();
  for (std::int64_t part = 0; signals == Signals::kIgnore || StopSignals::received() == 0; ++part) {
    group_.enter(Phase::kLoading);
    const data::LoadedBatch loaded = profile::within(profile::kData, [&] { return next_micro_batch(); });
    damaged.insert(damaged.end(), loaded.damaged.begin(), loaded.damaged.end());
    Batch batch = normalise_(loaded, settings_.train.batch_size);
    const data::Range places = schedule_.share().part(part, schedule_.micro_batches());
    batch.places = at::arange(places.begin, places.end);
    batch.update_seed = schedule_.update_seed(progress_);
    monitor_.count_micro_batch(part);
    if (part + 1 == schedule_.micro_batches()) return batch;
    engine_.accumulate(batch);
  }
  return std::nullopt;
}

at::Tensor Trainer::work_again() {
  std::vector<data::Damage> told_in_vote;
  return engine_.forward(work_alone(told_in_vote, Signals::kIgnore).value_or(Batch()));
}

data::LoadedBatch Trainer::next_micro_batch() {
  const std::int64_t workers = data::loader_workers(settings_.data, engine_.compute());
  if (!loader_) {
    loader_ = std::make_unique<data::Loader>(schedule_.remaining_work(progress_, data_.train, settings_), workers,
                                             engine_.compute().device);
  }
  const Stopwatch wait;
  data::LoadedBatch batch = loader_->next();
  monitor_.note_wait_for_data(wait.seconds(), workers);
  return batch;
}

void Trainer::until_it_fits(const std::function<void(bool)>& work) {
  for (bool is_retry = false;; is_retry = true) {
    try {
      work(is_retry);
      return;
    } catch (const std::exception& error) {
      if (!is_out_of_memory(error)) throw;
    }
    take_smaller_plan();
  }
}

void Trainer::take_smaller_plan() {
  const std::int64_t step = progress_.step + 1;
  const std::optional<MemoryPlan> smaller = smaller_plan(work_, plan_);
  const bool is_in_time = engine_.discard();
  if (!smaller) throw out_of_plans(work_, plan_, step);
  if (!is_in_time) throw restart_with(work_, *smaller, step);
  plan_ = *smaller;
  warn_aloud(group_,
             fmt::format("{}, and is tried again with {}", out_of_memory_text(work_, step), plan_text(work_, plan_)));
  profiler_.give_up();
  loader_.reset();
  release_cached_memory(engine_.compute().device);
  schedule_.set_micro_batch(plan_.micro_batch);
  apply_plan(plan_, engine_.model());
  if (writer_) writer_->follow(plan_);
}

void Trainer::check_damage(const std::vector<data::Damage>& damaged) {
  damage_.note(damaged);
  fail_if_too_damaged(damage_.count(), data_.train->size(), "training image", settings_.data, group_,
                      " The same command then resumes the run.");
}

void Trainer::evaluate_and_save_if_due() {
  if (writer_) writer_->check();
  const std::optional<std::int64_t>& every = settings_.train.checkpoint_every;
  const bool at_boundary = schedule_.ends_epoch(progress_) || schedule_.updates_left(progress_) == 0;
  const bool due = at_boundary || (every && progress_.step % *every == 0);
  if (progress_.step == 0 || !due) return;
  monitor_.catch_up();
  IsBest is_best = IsBest::kNo;
  if (at_boundary && data_.validation && progress_.evaluated_step != progress_.step) {
    saving_on_failure([&] { is_best = evaluate(); });
  }
  group_.enter(Phase::kSaving);
  if (writer_ && !writer_->diverged()) writer_->save(is_best);
  monitor_.restart_clock();
}

IsBest Trainer::evaluate() {
  profiler_.interrupt();
  const auto score = evaluator_.score(engine_.model(), "evaluating");
  if (!score) return IsBest::kNo;
  EvalRow row{.step = progress_.step, .epoch = schedule_.last_epoch(progress_), .score = *score};
  if (optim::Ema* ema = engine_.ema()) {
    const optim::Ema::Applied averaged(*ema);
    row.ema = evaluator_.score(engine_.model(), "evaluating the EMA");
    if (!row.ema) return IsBest::kNo;
  }
  if (writer_) writer_->write(row, data_.class_names);
  log::info("epoch {}, step {}: {}{}", row.epoch + 1, row.step, score->text(),
            row.ema ? fmt::format("; EMA {}top-1 {:.2f}%", score->classifies ? "" : "kNN ", row.ema->accuracy()) : "");
  progress_.evaluated_step = progress_.step;
  if (score->accuracy() <= progress_.best_top1.value_or(-1) || !score->is_finite()) return IsBest::kNo;
  progress_.best_top1 = score->accuracy();
  return IsBest::kYes;
}

Outcome Trainer::finish() {
  const bool evaluated = progress_.evaluated_step == progress_.step;
  Outcome outcome{.step = progress_.step,
                  .finished = schedule_.updates_left(progress_) == 0 && (evaluated || !data_.validation)};
  if (writer_) {
    group_.enter(Phase::kSaving);
    writer_->save();
    writer_->finish_saving();
    outcome.evaluation = writer_->evaluation();
    if (outcome.finished && writer_->diverged()) {
      throw writer_->divergence_since(
          progress_.step - progress_.skipped_in_a_row,
          fmt::format("the run ends at step {} with a model whose {} is not finite (NaN or infinity).", progress_.step,
                      outcome.evaluation ? "loss" : "gradient"));
    }
    writer_->save_model();
  }
  outcome.signal = RankStatus(group_, [](auto& /*damaged*/) {}).result().signal;
  return outcome;
}

// A failure that the other ranks do not know of may have left them, and rank 0's GPU, within a collective.
void Trainer::saving_on_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const dist::SharedFailure&) {
    monitor_.catch_up();
    save_what_stands();
    group_.barrier();
    throw;
  } catch (const std::exception&) {
    if (group_.size() == 1) save_what_stands();
    throw;
  }
}

void Trainer::save_what_stands() {
  if (!writer_) return;
  try {
    monitor_.catch_up();
    group_.enter(Phase::kSaving);
    if (progress_.step > 0) writer_->save();
    writer_->finish_saving();
  } catch (const std::exception& error) {  // the first failure is the one to report
    log::warn("step {} could not be saved: {}", progress_.step, first_line_of(error));
  }
}

}  // namespace keel::train

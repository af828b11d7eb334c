#include "train/trainer.h"

#include <ATen/ops/arange.h>

#include <algorithm>

#include "core/device.h"
#include "core/log.h"
#include "core/system/signals.h"
#include "profile/scopes.h"
#include "runtime/rank_log.h"

namespace keel::train {
namespace {

using dist::Phase;

/// Leaves a step's passes when the ranks have agreed to stop.
struct StopRequested : std::exception {};

}  // namespace

Trainer::Trainer(const Task& task, const memory::MemoryEstimate& estimate, UpdateSchedule& schedule, Engine& engine,
                 run::Progress& progress, run::RunWriter* writer, Profiler& profiler, const dist::Group& group)
    : task_(task),
      work_(estimate.work),
      settings_(estimate.work.settings),
      plan_(estimate.plan),
      schedule_(schedule),
      engine_(engine),
      progress_(progress),
      writer_(writer),
      profiler_(profiler),
      group_(group),
      monitor_(settings_.train, group, schedule, engine, progress, writer),
      transform_(settings_.data, work_.compute.device),
      evaluator_(task.data().validation, task.neighbours(),
                 {settings_, work_.compute, group, plan_.evaluation_batch, eval::kDefaultThreshold, engine.ema()}) {
  if (writer_ != nullptr) writer_->set_plan(plan_);
}

Outcome Trainer::run() {
  if (progress_.step > 0 && !schedule_.ends_epoch(progress_)) resumed_at_ = progress_.step;
  evaluate_and_save_if_due();  // a stop may have cut an evaluation short
  const std::int64_t until_stop = settings_.train.stop_after.value_or(-1) - progress_.step;
  std::int64_t left = schedule_.updates_left(progress_);
  // At train.stop_after, a restart by the launcher has nothing left to do, but the user's own command goes on.
  if (until_stop > 0 || (until_stop == 0 && group_.is_restart())) left = std::min(left, until_stop);
  for (; left > 0 && profiler_.step(left, [&] { return step(); }); --left) evaluate_and_save_if_due();
  return finish();
}

bool Trainer::step() {
  const bool has_gradients = with_recovery([&] {
    const std::int64_t last = schedule_.micro_batches(progress_) - 1;
    for (std::int64_t part = 0; part < last; ++part) engine_.backward(engine_.forward(next_batch(part)));
    const at::Tensor loss = engine_.forward(next_batch(last));
    sync_ranks();
    monitor_.end_own_work(engine_.backward_and_reduce(loss));
  });
  if (!has_gradients) return false;
  const double rate = schedule_.rate(progress_);
  const ImageSize size = schedule_.stage(progress_).size;
  const UpdateReport report = engine_.update(rate);
  schedule_.advance(progress_);
  monitor_.record(report, rate, size);
  return true;
}

Batch Trainer::next_batch(std::int64_t part) {
  if (StopSignals::received() != 0 && !status_->is_sent()) sync_ranks();  // which then leaves the step
  group_.enter(Phase::kLoading);
  const data::LoadedBatch loaded = profile::within(profile::kData, [&] {
    const std::int64_t workers = data::loader_workers(settings_.data, work_.compute);
    if (!loader_ || loader_->done()) {
      loader_ = std::make_unique<data::Loader>(schedule_.work_of_stage(progress_, task_.data().train, settings_),
                                               workers, work_.compute.device);
    }
    const Stopwatch wait;
    data::LoadedBatch next = loader_->next();
    monitor_.note_wait_for_data(wait.seconds(), workers);
    return next;
  });
  status_->add(loaded.damaged);
  Batch batch = task_.make_batch(loaded, transform_, settings_.train.batch_size);  // with Mixup and CutMix
  const std::int64_t parts = schedule_.micro_batches(progress_);
  const data::Range places = schedule_.share().part(part, parts);
  batch.places = at::arange(places.begin, places.end);
  batch.update_seed = schedule_.update_seed(progress_);
  monitor_.count_micro_batch(part);
  // The status travels during the last forward pass, so no rank waits for it. Under the smallest plan it is sent after
  // that pass, so that all ranks can save if it runs out of memory.
  if (part + 1 == parts && memory::smaller_plan(work_, plan_)) status_->send();
  return batch;
}

// No gradient leaves a rank before all know that none has failed or has been told to stop. They agree once in a step,
// however often a rank tries it.
void Trainer::sync_ranks() {
  if (status_->is_received()) return;
  status_->send();
  monitor_.end_own_work(DeviceTimestamp(work_.compute.device));
  const runtime::RankStatus::Result result = status_->receive();
  monitor_.begin_own_work();
  damage_.note(result.damaged);
  runtime::fail_if_too_damaged(damage_.count(), task_.data().train->size(), "training image", settings_.data, group_,
                               " The same command then resumes the run.");
  if (result.signal != 0) throw StopRequested();
}

bool Trainer::with_recovery(const std::function<void()>& passes) {
  group_.count_update(progress_.step + 1);
  monitor_.begin_own_work();
  status_ = std::make_unique<runtime::RankStatus>(group_);
  bool is_stopped = false;
  const auto retry_when_out_of_memory = [&] {
    for (;; take_smaller_plan()) {
      try {
        passes();
        return;
      } catch (const StopRequested&) {
        is_stopped = true;
        return;
      } catch (const std::exception& error) {
        if (!is_out_of_memory(error)) throw;
      }
    }
  };
  saving_on_failure([&] { status_->sharing_failure(retry_when_out_of_memory); });
  return !is_stopped;
}

// Drops the update so far, so that this rank can make it again alone.
void Trainer::take_smaller_plan() {
  const std::int64_t step = progress_.step + 1;
  plan_ = memory::plan_for_retry(work_, plan_, step, /*can_retry=*/engine_.discard());
  runtime::warn_from_any_rank(group_,
                              fmt::format("{}, and is tried again with {}", memory::out_of_memory_text(work_, step),
                                          memory::plan_text(work_, plan_)));
  profiler_.cancel();
  loader_.reset();
  release_cached_memory(work_.compute.device);
  schedule_.set_micro_batch(plan_.micro_batch);
  memory::apply_plan(plan_, engine_.model());
  if (writer_ != nullptr) writer_->set_plan(plan_);
}

void Trainer::evaluate_and_save_if_due() {
  if (writer_ != nullptr) writer_->check_saving();
  const std::optional<std::int64_t>& every = settings_.train.checkpoint_every;
  const bool at_boundary = schedule_.ends_epoch(progress_) || schedule_.updates_left(progress_) == 0;
  const bool due = at_boundary || (every && schedule_.ends_period(progress_, *every));
  if (progress_.step == 0 || !due) return;
  monitor_.catch_up();
  run::IsBest is_best = run::IsBest::kNo;
  if (at_boundary && task_.data().validation && progress_.evaluated_step != progress_.step) {
    saving_on_failure([&] { is_best = evaluate(); });
  }
  if (at_boundary && !task_.data().validation) log_epoch("");
  group_.enter(Phase::kSaving);
  if (writer_ != nullptr && !writer_->diverged()) writer_->save_checkpoint(engine_.state(), is_best);
  monitor_.restart_clock();
}

run::IsBest Trainer::evaluate() {
  profiler_.interrupt();
  const eval::Scores scores = task_.score(evaluator_, engine_.model(), "evaluating");
  if (scores.empty()) return run::IsBest::kNo;
  run::EvalRow row{.step = progress_.step, .epoch = schedule_.last_epoch(progress_), .score = scores.front()};
  if (engine_.ema() != nullptr) row.ema = scores.back();
  if (writer_ != nullptr) writer_->write(row, task_.data().class_names);
  if (writer_ != nullptr && !row.score.predictions.empty() && row.score.is_finite()) {
    mistakes_.write(row.step, row.score.predictions, *task_.data().validation, task_.data().class_names);
  }
  log_epoch(row.score.text() + (row.ema ? "; EMA " + eval::metric_text(row.ema->metrics.front()) : ""));
  progress_.evaluated_step = progress_.step;
  const double value = row.score.metrics.front().value;
  if (value <= progress_.best_top1.value_or(-1) || !row.score.is_finite()) return run::IsBest::kNo;
  progress_.best_top1 = value;
  return run::IsBest::kYes;
}

void Trainer::log_epoch(const std::string& scores) {
  std::string text = scores;
  if (const std::optional<double> loss = monitor_.take_mean_loss()) {
    const std::string since = resumed_at_ > 0 ? fmt::format(" since step {}", resumed_at_) : "";
    text = fmt::format("training loss {:.4f}{}{}{}", *loss, since, scores.empty() ? "" : "; ", scores);
  }
  resumed_at_ = 0;
  if (!text.empty()) log::info("epoch {}, step {}: {}", schedule_.last_epoch(progress_) + 1, progress_.step, text);
}

Outcome Trainer::finish() {
  monitor_.catch_up();
  const bool evaluated = progress_.evaluated_step == progress_.step;
  Outcome outcome{.step = progress_.step,
                  .finished = schedule_.updates_left(progress_) == 0 && (evaluated || !task_.data().validation)};
  if (writer_ != nullptr) {
    group_.enter(Phase::kSaving);
    writer_->save_checkpoint(engine_.state());
    writer_->finish_saving();
    outcome.evaluation = writer_->evaluation();
    if (outcome.finished && writer_->diverged()) {
      throw writer_->divergence_since(
          progress_.step - progress_.skipped_in_a_row,
          fmt::format("the run ends at step {} with a model whose {} is not finite (NaN or infinity).", progress_.step,
                      outcome.evaluation ? "loss" : "gradient"));
    }
    writer_->save_model(engine_.weights());
    if (outcome.finished) writer_->shrink_best();
  }
  outcome.signal = runtime::RankStatus(group_).receive().signal;
  return outcome;
}

// A failure that the other ranks do not know of may have left them, and rank 0's GPU, within a collective.
void Trainer::saving_on_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const dist::SharedFailure&) {
    monitor_.catch_up();
    save_after_failure();
    group_.barrier();
    throw;
  } catch (const std::exception&) {
    if (group_.world_size() == 1) save_after_failure();
    throw;
  }
}

void Trainer::save_after_failure() {
  if (writer_ == nullptr) return;
  try {
    monitor_.catch_up();
    group_.enter(Phase::kSaving);
    if (progress_.step > 0) writer_->save_checkpoint(engine_.state());
    writer_->finish_saving();
  } catch (const std::exception& error) {  // the first failure is the one to report
    log::warn("step {} could not be saved: {}", progress_.step, first_line_of(error));
  }
}

}  // namespace keel::train

#include "run/run_writer.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "config/stored.h"
#include "core/device.h"
#include "core/log.h"
#include "core/system/host_memory.h"
#include "weights/tensor_sets.h"

namespace keel::run {
namespace {

/// Copies the state to the host. The result is empty if the memory runs out.
NamedTensors snapshot_of(const NamedTensors& state) {
  NamedTensors snapshot;
  try {
    for (const auto& [name, tensor] : state) {
      snapshot[name] = tensor.detach().to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    }
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;
    log::warn("there is no memory for a copy of the state, so training waits while this checkpoint is written");
    return {};
  }
  return snapshot;
}

/// Gives a file a second name, which replaces any file of that name. False on a file system without hard links.
bool add_hard_link(const fs::path& file, const fs::path& name) {
  const fs::path temporary = name.string() + std::string(AtomicFile::kSuffix);
  std::error_code error;
  fs::create_hard_link(file, temporary, error);
  if (!error) rename_file(temporary, name);
  return !error;
}

// The metrics and the best checkpoint are written first, so that a crash leaves no checkpoint that is ahead of them.
void write_checkpoint(const io::RunFiles& files, const Checkpoint& checkpoint, const NamedTensors& state,
                      IsBest is_best) {
  const IgnoreHostLimit exempt;
  if (const auto name = weights::first_not_finite(state)) {
    throw Error(fmt::format("{} is no longer finite, so it is not saved. The last checkpoint is intact.", *name),
                "Lower optimizer.lr or optimizer.clip_norm, and resume with --allow-changes.");
  }
  File::open_to_append(files.metrics()).sync();
  // io::write_safetensors writes a temporary file, and AtomicFile::commit (core/files.cpp) syncs and renames it.
  if (is_best == IsBest::kYes) io::write_keel_file(files.best(), state, checkpoint.about);
  if (is_best == IsBest::kNo || !add_hard_link(files.best(), checkpoint.file)) {
    io::write_keel_file(checkpoint.file, state, checkpoint.about);
  }
  log::write(log::Level::kDetail, fmt::format("step {}: saved {}{}", checkpoint.progress.step, checkpoint.file.string(),
                                              is_best == IsBest::kYes ? ", the best so far" : ""));
}

void remove_old_checkpoints(const io::RunFiles& files, std::int64_t keep) {
  const std::vector<fs::path> all = files.list_checkpoints();
  std::error_code ignored;
  for (std::int64_t i = keep; i < std::ssize(all); ++i) fs::remove(all[i], ignored);
}

}  // namespace

std::string EvalRow::to_json() const {
  Json row{{"event", "eval"}, {"step", step}, {"epoch", epoch}};
  row.update(score.to_json());
  const Json averaged = ema ? ema->to_json() : Json::object();
  for (const auto& [name, figure] : averaged.items()) {
    if (name != "images" && name != "damaged") row["ema_" + name] = figure;
  }
  return to_line(row);
}

RunWriter::RunWriter(const RunFolder& folder, const io::Description& about, const std::optional<Checkpoint>& resumed,
                     const Progress& progress, const dist::Group& group)
    : folder_(folder),
      group_(group),
      progress_(progress),
      events_(folder.files().folder(), trim_metrics()),
      metrics_(File::open_to_append(folder.files().metrics())),
      next_{.about = about, .settings = config::from_stored(about.settings, "the run")},
      newest_(resumed.value_or(next_)) {
  if (resumed && progress.step > 0) saved_ = progress;
}

std::string RunWriter::trim_metrics() {
  const fs::path path = folder_.files().metrics();
  const std::string text = io::read_metrics(path);
  std::string kept;
  io::for_each_row(text, [&](const io::MetricRow& row) {
    const bool is_evaluation = row.event == "eval";
    if (row.step > (is_evaluation ? progress_.evaluated_step : progress_.step)) return;
    kept.append(row.line).append("\n");
    if (const auto score = is_evaluation ? eval::Score::from_row(row, "") : std::nullopt) {
      last_evaluation_ = {row.step, row.count("epoch"), *score, eval::Score::from_row(row, "ema_")};
    }
  });
  if (kept != text) write_file(path, kept);
  return kept;
}

void RunWriter::append(const std::string& line) {
  metrics_.write(line + "\n");
  events_.append(line);
}

void RunWriter::write(Json row) {
  const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  row["time"] = std::chrono::duration<double>(now.time_since_epoch()).count();
  append(to_line(row));
}

void RunWriter::write(const EvalRow& row, const std::vector<std::string>& class_names) {
  append(row.to_json());
  last_evaluation_ = row;
  if (row.score.confusion.empty()) return;
  io::write_class_results(folder_.files().folder(),
                          {.step = row.step, .classes = io::results_by_class(row.score.confusion, class_names)});
}

void RunWriter::set_plan(const memory::MemoryPlan& plan) {
  finish_saving();
  saves_in_background_ = plan.saves_in_background;
  next_.settings.train.micro_batch = plan.micro_batch;
  next_.settings.train.recompute = plan.recomputed_layers;
  next_.about.settings = config::to_stored(next_.settings);
}

void RunWriter::save_checkpoint(const NamedTensors& state, IsBest is_best) {
  if (saved_ == progress_) return;
  finish_saving();
  NamedTensors snapshot = saves_in_background_ ? snapshot_of(state) : NamedTensors();
  const bool waits = snapshot.empty();
  newest_ = {folder_.files().checkpoint(progress_.step), next_.about, next_.settings, progress_};
  newest_.about.progress = progress_.to_json();
  // The future keeps what is captured until it is read, so the job itself releases what it has captured.
  auto job = [this, is_best, keeps_old = diverged(), tensors = waits ? NamedTensors(state) : std::move(snapshot),
              mark = group_.mark_writing()]() mutable {
    const std::shared_ptr<void> until_written = std::move(mark);
    write_checkpoint(folder_.files(), newest_, std::exchange(tensors, {}), is_best);
    if (!keeps_old) remove_old_checkpoints(folder_.files(), newest_.settings.train.keep_checkpoints);
  };
  if (waits) {
    job();
  } else {
    saving_ = std::async(std::launch::async, std::move(job));
  }
  saved_ = progress_;
  has_saved_ = true;
}

void RunWriter::check_saving() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) saving_.get();
}

void RunWriter::finish_saving() {
  if (saving_.valid()) saving_.get();
}

// The file holds no paths or times, so the same weights always give the same bytes.
void RunWriter::save_model(const NamedTensors& weights) const {
  if (progress_.step < folder_.model_step()) {
    log::info("{} keeps the later weights of step {}", folder_.files().model().string(), folder_.model_step());
    return;
  }
  Checkpoint model = newest_;
  model.settings.train.steps = progress_.step;
  std::vector<std::string> keys = config::keys_of_weights();
  if (progress_.step > 0) keys.emplace_back("train.steps");
  model.about.settings = config::to_stored(model.settings, keys);
  model.about.progress.clear();
  io::write_keel_file(folder_.files().model(), weights, model.about);
}

// A frozen backbone has next to no such state, and a best checkpoint that is also the last takes no space of its own.
void RunWriter::shrink_best() const {
  const fs::path path = folder_.files().best();
  const TrainSettings& train = newest_.settings.train;
  if (!has_saved_ || train.keep_checkpoints > 1 || train.freeze_backbone || !path_exists(path)) return;
  try {
    const IgnoreHostLimit exempt;
    const io::KeelFile best(path);
    if (best.description().progress == newest_.about.progress || best.meta_tensors(io::kOptimizerPrefix).empty()) {
      return;
    }
    NamedTensors kept;
    for (const auto& [name, shape] : best.meta_tensors()) {
      if (!name.starts_with(io::kOptimizerPrefix)) kept[name] = best.read_one(name);
    }
    io::write_keel_file(path, kept, best.description());
    log::write(log::Level::kDetail, fmt::format("{} now holds no state of the optimiser", path.string()));
  } catch (const Error& error) {
    log::warn("the best checkpoint stays as it is: {}", error.cause());
  }
}

std::optional<EvalRow> RunWriter::evaluation() const {
  if (!last_evaluation_ || progress_.evaluated_step != progress_.step) return std::nullopt;
  EvalRow row = *last_evaluation_;
  row.score.classes = next_.settings.model.classes.value_or(0);  // which a row of metrics.jsonl does not hold
  if (row.ema) row.ema->classes = row.score.classes;
  return row;
}

bool RunWriter::diverged() const {
  const std::optional<EvalRow> row = evaluation();
  return row ? !row->score.is_finite() : progress_.skipped_in_a_row > 0;
}

Error RunWriter::divergence_since(std::int64_t step, const std::string& cause) {
  finish_saving();
  const io::RunFiles& files = folder_.files();
  const std::string lower = "Lower optimizer.lr or lengthen schedule.warmup_epochs, and ";
  const std::vector<fs::path> checkpoints = files.list_checkpoints();
  const auto older = std::ranges::find_if(checkpoints, [&](const auto& file) { return file < files.checkpoint(step); });
  if (checkpoints.empty()) return {cause, lower + "start again."};
  if (older == checkpoints.begin()) return {cause, lower + "resume with --allow-changes."};
  // The settings or the data may be the cause, and the weights sound, so only the user may discard them.
  return {cause,
          fmt::format("{}resume with --allow-changes. The newest checkpoint holds these same weights: if that "
                      "fails too, {}.",
                      lower,
                      older == checkpoints.end() ? "start again in another output folder"
                                                 : fmt::format("delete the checkpoints after {}", older->string()))};
}

}  // namespace keel::run

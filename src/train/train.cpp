#include "train/train.h"

#include "core/log.h"
#include "core/text.h"
#include "models/registry.h"
#include "runtime/model_setup.h"
#include "runtime/rank_log.h"
#include "train/startup_log.h"

namespace keel::train {
namespace {

/// Throws InputError if a new run would start at its end, or any run would end before its saved weights.
run::Progress starting_point(const Start& start, const ResolvedRun& resolved, const UpdateSchedule& schedule,
                             const dist::Group& group) {
  run::Progress progress;
  if (start.resumed) {
    progress = start.resumed->progress;
    if (start.resumed->about.validated_on != resolved.about.validated_on) {
      progress.best_top1.reset();  // of other images
    }
  } else if (group.is_main_rank()) {
    const TrainSettings& train = resolved.settings().train;
    progress.epoch = start.imported ? start.imported->epochs : train.start_epoch;
    progress.step = progress.epoch * schedule.updates_per_epoch();
    if (schedule.updates_left(progress) == 0) {
      throw resolved.config.error(
          {.key = train.steps ? "train.steps" : "train.epochs",
           .cause = fmt::format("is {}, but the run would start after {}, at step {}.",
                                train.steps.value_or(train.epochs), count_of(progress.epoch, "epoch"), progress.step),
           .fix = "Raise it. To start the schedule afresh from the same weights, use model.weights."});
    }
  }
  if (start.folder) start.folder->check_last_step(progress.step + schedule.updates_left(progress));
  return run::Progress::from_json(group.broadcast_object(progress.to_json()), "rank 0");
}

/// Loads model.weights into the model, if the run starts from them, and frees them.
void load_pretrained(Start& start, const ResolvedRun& resolved, Backbone& model, const memory::MemoryEstimate& estimate,
                     const UpdateSchedule& schedule) {
  if (!start.pretrained) return;
  using enum weights::Pretrained::Head;
  const std::optional<std::int64_t> classes = resolved.settings().model.classes;
  const bool has_head = start.pretrained->has_head_for(resolved.task->data().class_names, classes);
  start.pretrained->load_into(model, has_head ? kLoad : kKeepNew);
  log::info("weights: {}{}", start.pretrained->weights().file.string(),
            has_head || !classes ? "" : ", with a new head for the data's classes");
  start.pretrained.reset();
  if (!has_head) resolved.task->init_new_head(model, estimate, schedule.budget());
}

/// Makes the run folder, before which nothing is written. Each rank's own output goes to the run folder on its machine.
void begin_run(run::RunFolder* folder, const Settings& as_given, dist::Group& group) {
  runtime::relay_warnings(group);
  group.catch_stop_signals();
  if (folder != nullptr) folder->begin(as_given);
  group.barrier();
  const io::RunFiles files(as_given.output.value_or(""));
  group.keep_output(files.rank_log(group.rank()), group.is_main_rank() ? files.log() : files.rank_log(group.rank()));
  log::info("run folder: {}", files.folder().string());
}

}  // namespace

Outcome train_model(const config::Config& given, run::Changes changes, dist::Group& group, Profiler& profiler,
                    const run::CheckpointImporter& import_checkpoint) {
  // Read the inputs, and resolve the settings. They are constant from here on.
  Start start = read_start(given, group, import_checkpoint);
  const ResolvedRun resolved = resolve_run(given, start, group);
  const Settings& settings = resolved.settings();
  const Task& task = *resolved.task;

  // Plan the memory and the updates.
  const memory::MemoryEstimate estimate = plan_run(resolved, group);
  const data::Range share = data::Range{0, settings.train.batch_size}.part(group.rank(), group.world_size());
  UpdateSchedule schedule(settings, task.data().train->size(), share, estimate.plan.micro_batch,
                          size_stages(estimate.work, task.teacher()));
  if (start.resumed) {
    run::check_changes(*start.resumed, resolved.about, schedule.updates_left(start.resumed->progress), changes);
  }
  schedule.balance_classes(*task.data().train);
  run::Progress progress = starting_point(start, resolved, schedule, group);

  // Build the model and the engine. Only rank 0 loads weights, and the others get its state below.
  const memory::ScopedMemoryLimit limit(estimate.budget, resolved.compute.device);
  if (task.teacher() != nullptr) task.teacher()->load(group);
  const models::ScopedSeed seeded(settings.train.seed);  // for the initial values of the model, then of the objective
  const std::shared_ptr<Backbone> model = models::build(settings.model);
  memory::apply_plan(estimate.plan, *model);
  load_pretrained(start, resolved, *model, estimate, schedule);
  Engine engine(model, task.make_objective(settings, *model, resolved.compute.device), settings, resolved.compute,
                &group);
  if (start.resumed) engine.restore(io::KeelFile(start.resumed->file));
  if (start.imported && start.imported->updates == 0) start.imported->updates = progress.step;  // SGD counts none
  if (start.imported) engine.restore(*start.imported);
  try_sizes(schedule.stages(), *model, task.teacher(), estimate.work);
  runtime::log_model(settings, *model, resolved.compute);
  log_startup(start, task, estimate, schedule, progress, group);
  start.imported.reset();

  // Begin to write, and run the loop.
  begin_run(start.folder.get(), resolved.as_given, group);
  const auto writer =
      start.folder ? std::make_unique<run::RunWriter>(*start.folder, resolved.about, start.resumed, progress, group)
                   : nullptr;
  if (writer && progress.step > 0) writer->save_checkpoint(engine.state());  // unless that is where it has resumed
  group.broadcast(engine.state());
  profiler.fit_to(estimate);
  const Outcome outcome = Trainer(task, estimate, schedule, engine, progress, writer.get(), profiler, group).run();
  profiler.finish();
  memory::log_peak(estimate.budget, resolved.compute.device);
  return outcome;
}

}  // namespace keel::train

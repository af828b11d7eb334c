#include "train/train.h"

#include "config/stored.h"
#include "core/device.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "memory/out_of_memory.h"
#include "models/registry.h"
#include "run/resume_rules.h"
#include "runtime/agreement.h"
#include "runtime/model_setup.h"
#include "runtime/rank_log.h"
#include "train/conventions.h"
#include "train/new_head.h"
#include "train/new_run.h"
#include "train/plan.h"
#include "train/recipe.h"
#include "train/start.h"
#include "train/startup_log.h"
#include "train/trainer.h"
#include "weights/pretrained.h"

namespace keel::train {
namespace {

/// Rank 0 tells the others. train.micro_batch=auto on the command line asks for a new plan.
std::optional<MemoryPlan> recorded_plan(const config::Config& config, const std::optional<Checkpoint>& resumed,
                                        const dist::Group& group) {
  const TrainSettings own =
      resumed ? config::from_stored(resumed->about.settings, resumed->file.string()).train : TrainSettings();
  const nlohmann::json told = group.from_leader({own.micro_batch.value_or(0), own.recompute.value_or(0)});
  const config::Origin* given = config.origin("train.micro_batch");
  if (told.at(0) == 0 || (given != nullptr && given->kind == config::Origin::Kind::kCommandLine)) return std::nullopt;
  return MemoryPlan{.micro_batch = told.at(0), .recomputed_layers = told.at(1)};
}

MemoryEstimate plan_memory(const config::Config& config, const Compute& compute, const Task& task,
                           const Teacher* teacher, const std::optional<Checkpoint>& resumed, const dist::Group& group) {
  const EarlierPlans earlier{.recorded = recorded_plan(config, resumed, group),
                             .ceiling = plan_in_note(group.restart_note()),
                             .resumes = group.from_leader(resumed.has_value())};
  Workload work = workload_of(config.settings(), compute, group.size(), &task, teacher);
  work.exchanges_gradients = group.links() != nullptr;
  work.saves_midway = work.saves_midway && group.leads();
  const MemoryBudget budget = find_budget(config.settings(), compute, group.ranks_on_machine());
  return {.work = work, .budget = budget, .plan = plan_training(config, work, budget, earlier)};
}

/// Rank 0 tells the others.
data::History history_of(const Start& start, const dist::Group& group) {
  data::History own;
  if (start.resumed) own = {start.resumed->about.trained_on, start.resumed->about.class_names, true};
  if (start.pretrained) own = {start.pretrained->weights().trained_on, start.pretrained->weights().class_names};
  const nlohmann::json told = group.from_leader({own.trained_on, own.class_names, own.resumes});
  return {told.at(0).get<std::string>(), told.at(1).get<std::vector<std::string>>(), told.at(2).get<bool>()};
}

void check_shares(const config::Config& config, const dist::Group& group) {
  const std::int64_t batch = config.settings().train.batch_size;
  if (batch >= group.size()) return;
  throw config.error(
      {.key = "train.batch_size",
       .cause = fmt::format("is {} over all ranks, which leaves some of the {} without an image.", batch, group.size()),
       .fix = fmt::format("Raise it to {} or more, or start fewer ranks.", group.size())});
}

void agree_on_work(const Compute& compute, const data::TrainingData& data, const dist::Group& group) {
  agree_on(
      {{fmt::format("train.precision {}", precision_name(compute.precision)), "Set one that all the cards have."},
       images_found(data.train->size(), "training image", data.fingerprint),
       images_found(data.validation ? data.validation->size() : 0, "validation image", data.validation_fingerprint)},
      group);
}

/// With what `auto` came to, which another machine may decide otherwise. The run folder adds the memory plan.
io::Description describe_run(Settings settings, const Compute& compute, const data::TrainingData& data,
                             const Teacher* teacher) {
  settings.train.precision = precision_name(compute.precision);
  settings.launch.threads = compute.threads;
  return {.settings = config::to_stored(settings),
          .class_names = data.class_names,
          .trained_on = data.fingerprint,
          .validated_on = data.validation_fingerprint,
          .taught_by = teacher != nullptr ? teacher->fingerprint() : ""};
}

/// Whether the head is new.
bool start_from(const weights::Pretrained& pretrained, Backbone& model, const Settings& settings,
                const data::TrainingData& data) {
  const bool same_classes = pretrained.has_head_for(data.class_names, settings.model.classes);
  pretrained.load_into(model, same_classes ? weights::Pretrained::Head::kLoad : weights::Pretrained::Head::kKeepNew);
  log::info("weights: {}{}", pretrained.weights().file.string(),
            same_classes || !settings.model.classes ? "" : ", with a new head for the data's classes");
  return !same_classes;
}

/// The first that is written. Each rank's own output goes to the run folder on its machine.
void begin_run(RunFolder* folder, const Settings& as_given, const io::Description& about, dist::Group& group) {
  relay_warnings(group);
  group.catch_stop_signals();
  if (folder != nullptr) folder->begin(as_given, about);
  group.barrier();
  const io::RunFiles files(as_given.output.value_or(""));
  group.keep_output(files.rank_log(group.rank()), group.leads() ? files.log() : files.rank_log(group.rank()));
  log::info("run folder: {}", files.folder().string());
}

}  // namespace

Outcome train_model(config::Config config, Changes changes, dist::Group& group, Profiler& profiler,
                    const CheckpointImporter& import_checkpoint) {
  const Settings& settings = config.settings();
  Start start = read_start(config, group, import_checkpoint);
  auto& [folder, resumed, pretrained, imported] = start;
  agree_on_settings(settings, group);
  check_model(config);
  const std::optional<Settings> earlier = settings_of_resumed(start, group);
  if (earlier) keep_earlier_recipe(config, *earlier);
  if (!earlier) check_new_run(config);
  const std::string earlier_precision = earlier ? earlier->train.precision : "";
  const std::string taught_by = resumed ? resumed->about.taught_by : "";
  const auto teacher = settings.distill.teacher ? std::make_unique<Teacher>(config, group, taught_by) : nullptr;
  Compute compute =
      claim_compute(config, group.device(), group.cores(), earlier_precision, teacher ? &teacher->shape() : nullptr);
  const auto gpu_watch = group.watch_gpu(settings.launch.timeout);
  log_ranks(group);
  Settings as_given = settings;
  const Task task = open_task(config, teacher.get(), history_of(start, group));
  const data::TrainingData& data = task.data;
  agree_on_work(compute, data, group);
  fit_recipe(config, data.train->size(), group.size(), earlier);
  as_given.train.batch_size = settings.train.batch_size;
  as_given.optimizer = settings.optimizer;
  as_given.schedule = settings.schedule;
  check_shares(config, group);
  settle_conventions(start, data, config, as_given, group);
  const io::Description about = describe_run(settings, compute, data, teacher.get());
  const data::Range share = data::Range{0, settings.train.batch_size}.part(group.rank(), group.size());
  connect_ranks(group, compute);
  const MemoryEstimate memory = plan_memory(config, compute, task, teacher.get(), resumed, group);
  UpdateSchedule schedule(settings, data.train->size(), share, memory.plan.micro_batch);
  if (resumed) check_changes(*resumed, about, schedule, changes);

  const Progress progress = starting_point(start, config, about, schedule, group);
  const HeldTo held(memory.budget, compute.device);
  if (teacher) teacher->load(group);
  const models::ScopedSeed seeded(settings.train.seed);  // for the initial values of the model, then of the objective
  const std::shared_ptr<Backbone> model = models::build(settings.model);
  apply_plan(memory.plan, *model);
  const bool has_new_head = pretrained && start_from(*pretrained, *model, settings, data);
  pretrained.reset();
  if (has_new_head) start_new_head(*model, data.train, memory, schedule);
  Engine engine(model, make_objective(settings, *model, teacher.get(), compute.device), settings, compute, &group);
  if (resumed) engine.restore(io::Archive(resumed->file));
  if (imported && imported->updates == 0) imported->updates = progress.step;  // SGD counts none
  if (imported) engine.restore(*imported);

  log_model(settings, *model, compute);
  log_startup(memory, task, teacher.get(), schedule, group);
  if (resumed) log::info("resuming after step {}, from {}", progress.step, resumed->file.string());
  if (imported) log_imported(*imported, settings, progress.step);
  imported.reset();

  begin_run(folder.get(), as_given, about, group);
  if (folder && !resumed && progress.step > 0) {  // the trainer takes the step that it is given as saved
    folder->start_saving(engine.state(), progress, IsBest::kNo, OldOnes::kKeep, group);
  }
  group.broadcast(engine.state());
  profiler.fit_to(memory);
  const Outcome outcome =
      Trainer(settings, group, task, schedule, engine, folder.get(), progress, memory, profiler).run();
  profiler.finish();
  log_peak(memory.budget, compute.device);
  return outcome;
}

}  // namespace keel::train

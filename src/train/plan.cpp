#include "train/plan.h"

#include "core/device.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "distill/masks.h"
#include "eval/knn.h"
#include "models/registry.h"
#include "runtime/model_setup.h"
#include "train/recipe.h"

namespace keel::train {
namespace {

/// For the rank that writes the checkpoints. The task need not have been opened.
memory::Workload workload_of(const Settings& settings, const Compute& compute, std::int64_t ranks, const Task& task) {
  const TrainSettings& train = settings.train;
  const data::TrainingData& data = task.data();
  memory::Workload work(settings, compute, ranks);
  work.evaluates = !data.train || data.validation;
  work.saves_midway = true;
  if (task.teacher() != nullptr) work.teacher = task.teacher()->shape();
  work.masked_images = distill::Masker(settings).masked_images();
  if (!data.train) return work;
  if (data.validation && task.neighbours()) {
    work.neighbours = eval::bytes_for_neighbours(data.validation->size(), settings);
  }
  const std::int64_t per_epoch = data.train->size() / train.batch_size;
  const std::int64_t length = train.steps.value_or(train.epochs * per_epoch);
  const std::int64_t first_save = std::min(per_epoch, train.checkpoint_every.value_or(per_epoch));
  work.saves_midway = first_save < std::min(length, train.stop_after.value_or(length));
  return work;
}

void open_if_present(config::Config& config, Task& task) {
  const std::optional<fs::path> root = config.settings().data.root;
  if (root && (*root == config::kSynthetic || path_exists(*root))) {
    task.open(config);
    return;
  }
  if (root) log::warn("data.root is {}, which does not exist, so the plan is without its data", root->string());
  if (task.teacher() != nullptr) {
    if (const auto& classes = task.teacher()->shape().classes) config.resolve_classes(*classes);
  } else if (!config.settings().model.classes) {
    log::info("no data set at data.root: assuming {} classes (model.classes)", with_commas(models::kDefaultClasses));
  }
}

}  // namespace

memory::MemoryEstimate plan_run(const ResolvedRun& resolved, const dist::Group& group) {
  memory::EarlierPlans earlier{.ceiling = memory::plan_in_note(group.restart_note()),
                               .resumes = resolved.resumed.has_value()};
  // train.micro_batch=auto on the command line asks for a new plan.
  const config::Origin* given = resolved.config.origin("train.micro_batch");
  const TrainSettings before = resolved.resumed ? resolved.resumed->train : TrainSettings();
  if (before.micro_batch && (given == nullptr || given->kind != config::Origin::Kind::kCommandLine)) {
    earlier.recorded = {.micro_batch = *before.micro_batch, .recomputed_layers = before.recompute.value_or(0)};
  }
  memory::Workload work = workload_of(resolved.settings(), resolved.compute, group.world_size(), *resolved.task);
  work.exchanges_gradients = group.is_distributed();
  work.saves_midway = work.saves_midway && group.is_main_rank();
  const memory::MemoryBudget budget =
      memory::find_budget(resolved.settings(), resolved.compute, group.local_world_size());
  return {.work = work, .budget = budget, .plan = memory::plan_training(resolved.config, work, budget, earlier)};
}

// The steps are those of resolve_run, without ranks, a run folder or the check of the kernels.
memory::MemoryEstimate estimate_run(config::Config config, const dist::RankRequest& request) {
  weights::read_initial_weights(config);
  runtime::check_model(config);
  const std::vector<c10::Device> devices = dist::place_ranks(config, dist::platform_for(config), request);
  const std::int64_t local_ranks = std::ssize(devices), ranks = local_ranks * config.settings().launch.nodes;
  Compute compute =
      runtime::choose_compute(config, devices.front(), std::max<std::int64_t>(usable_cores() / local_ranks, 1));
  if (!compute.device.is_cpu()) {
    open_device(compute.device);
    compute.free_bytes = free_memory_bytes(compute.device);
  }
  const std::unique_ptr<Task> task = make_task(config, dist::Group(c10::kCPU));
  open_if_present(config, *task);
  try {
    check_new_run(config);
    if (task->data().train) fit_recipe(config, task->data().train->size(), ranks, std::nullopt);
  } catch (const InputError& error) {
    log::warn("training would be refused: {} {}", error.cause(), error.fix());
  }
  memory::Workload work = workload_of(config.settings(), compute, ranks, *task);
  work.exchanges_gradients = work.exchanges_gradients || config.settings().launch.max_restarts > 0;
  const memory::MemoryBudget budget = memory::find_budget(config.settings(), compute, local_ranks);
  return {.work = work, .budget = budget, .plan = memory::plan_training(config, work, budget)};
}

}  // namespace keel::train

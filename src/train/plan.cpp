#include "train/plan.h"

#include "core/device.h"
#include "core/files.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "distill/masks.h"
#include "eval/knn.h"
#include "models/registry.h"
#include "runtime/model_setup.h"
#include "train/new_run.h"
#include "train/recipe.h"
#include "weights/pretrained.h"

namespace keel::train {
namespace {

std::optional<Task> task_if_present(config::Config& config, const Teacher* teacher) {
  const std::optional<fs::path>& root = config.settings().data.root;
  if (root && (*root == config::kSynthetic || path_exists(*root))) return open_task(config, teacher);
  if (root) log::warn("data.root is {}, which does not exist, so the plan is without its data", root->string());
  if (teacher != nullptr) {
    if (const auto& classes = teacher->shape().classes) config.resolve_classes(*classes);
  } else if (!config.settings().model.classes) {
    log::info("no data set at data.root: assuming {} classes (model.classes)", with_commas(models::kDefaultClasses));
  }
  return std::nullopt;
}

}  // namespace

Workload workload_of(const Settings& settings, const Compute& compute, std::int64_t ranks, const Task* task,
                     const Teacher* teacher) {
  const TrainSettings& train = settings.train;
  Workload work(settings, compute, ranks);
  work.evaluates = task == nullptr || task->eval_set.images != nullptr;
  work.saves_midway = true;
  if (teacher != nullptr) work.teacher = teacher->shape();
  work.masked_images = Masker(settings).masked_images();
  if (task == nullptr) return work;
  if (work.evaluates && task->eval_set.neighbours) {
    work.neighbours = bytes_for_neighbours(task->eval_set.images->size(), settings);
  }
  const std::int64_t per_epoch = task->data.train->size() / train.batch_size;
  const std::int64_t length = train.steps.value_or(train.epochs * per_epoch);
  const std::int64_t first_save = std::min(per_epoch, train.checkpoint_every.value_or(per_epoch));
  work.saves_midway = first_save < std::min(length, train.stop_after.value_or(length));
  return work;
}

MemoryEstimate estimate_run(config::Config config, const dist::Demand& demand) {
  const Settings& settings = config.settings();
  weights::read_initial_weights(config);
  check_model(config);
  const std::vector<c10::Device> devices = dist::place_ranks(config, dist::platform_for(config), demand);
  const std::int64_t here = std::ssize(devices);
  Compute compute = choose_compute(config, devices.front(), std::max<std::int64_t>(usable_cores() / here, 1));
  if (!compute.device.is_cpu()) {
    open_device(compute.device);
    compute.free_bytes = free_memory_bytes(compute.device);
  }
  const auto teacher = settings.distill.teacher ? std::make_unique<Teacher>(config, dist::Group(c10::kCPU)) : nullptr;
  const std::optional<Task> task = task_if_present(config, teacher.get());
  try {
    check_new_run(config);
    if (task) fit_recipe(config, task->data.train->size(), here * settings.launch.nodes, std::nullopt);
  } catch (const InputError& error) {
    log::warn("training would be refused: {} {}", error.cause(), error.fix());
  }
  Workload work = workload_of(settings, compute, here * settings.launch.nodes, task ? &*task : nullptr, teacher.get());
  work.exchanges_gradients = work.exchanges_gradients || settings.launch.max_restarts > 0;
  const MemoryBudget budget = find_budget(settings, compute, here);
  return {.work = work, .budget = budget, .plan = plan_training(config, work, budget)};
}

}  // namespace keel::train

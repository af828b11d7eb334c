#include "bench/bench.h"
#include "bench/feed.h"
#include "bench/step_profile.h"
#include "bench/timing.h"
#include "core/device.h"
#include "core/log.h"
#include "core/progress.h"
#include "data/data_set.h"
#include "data/sources/synthetic.h"
#include "dist/launch/placement.h"
#include "memory/plan.h"
#include "models/registry.h"
#include "optim/schedule.h"
#include "runtime/model_setup.h"
#include "train/engine.h"
#include "train/tasks/classification.h"

namespace keel::bench {
namespace {

/// The mean over a series of updates, after one that uses up the loader's lead. Only their ends wait for the device.
Timing mean_time(const std::function<at::Tensor()>& update, int count) {
  const auto series = [&] {
    for (int i = 1; i < count; ++i) update();
    update().item();
  };
  series();
  const double cpu_start = cpu_seconds();
  const Stopwatch wall;
  series();
  return {.cpu_seconds = (cpu_seconds() - cpu_start) / count, .wall_seconds = wall.seconds() / count};
}

}  // namespace

StepFigures measure_step(config::Config config, int rounds, const std::optional<fs::path>& trace) {
  if (trace) refuse_unwritable(*trace);
  train::check_model(config);
  const c10::Device device = dist::first_device(config);
  const Compute compute = train::claim_compute(config, device, cores_beside(device));
  config.resolve_classes(data::kSyntheticClasses);
  Settings settings = config.settings();
  if (std::exchange(settings.distill.teacher, std::nullopt)) {
    log::warn("this step learns labels, without the teacher; keel distill --profile times a distillation");
  }
  const std::int64_t batch = settings.train.batch_size = batch_size(config, compute);
  const train::MemoryBudget budget = train::find_budget(settings, compute, /*ranks_on_machine=*/1);
  const train::Workload work(settings, compute);
  const train::MemoryPlan plan = train::plan_training(config, work, budget);
  const std::int64_t micro_batch = plan.images_per_pass(batch);
  const auto model = train::build_model(config, plan);
  const train::ClassificationTask task;
  train::Engine engine(model, task.make_objective(settings, *model, compute.device), settings, compute);
  train::log_model(settings, *model, compute);

  const auto noise = data::synthetic_images(batch, settings.model.image_size, settings.model.classes.value_or(1));
  data::Loader loader(data::Loader::Job::in_order(noise, settings, micro_batch), /*workers=*/0, compute.device);
  std::vector<data::LoadedBatch> parts;
  while (!loader.done()) parts.push_back(loader.next());

  const data::DeviceTransform transform(settings.data, compute.device);
  const auto update = [&] { return engine.update(settings.optimizer.lr * optim::rate_scale(settings)).loss; };
  const auto step = [&] {
    for (const data::LoadedBatch& part : parts) engine.accumulate(task.make_batch(part, transform, batch));
    update().item();  // waits for the device
  };
  const Timing timing = best_times({step}, rounds).front();
  Json row{{"case", "step"},
           {"arch", settings.model.arch},
           {"parameters", models::count_parameters(*model)},
           {"device", compute.device.str()},
           {"precision", precision_name(compute.precision)},
           {"threads", compute.threads},
           {"batch", batch},
           {"micro_batch", micro_batch},
           {"recompute", plan.recomputed_layers},
           {"keep_activations", plan.keeping_layers},
           {"step_ms", 1e3 * timing.wall_seconds},
           {"images_per_s", static_cast<double>(batch) / timing.wall_seconds},
           {"images_per_cpu_s", static_cast<double>(batch) / timing.cpu_seconds}};
  if (device.is_cpu()) return with_profile(std::move(row), {work, budget, plan}, step, trace);

  Feed feed(config, settings, compute, std::ssize(parts));
  const auto fed_update = [&] {
    for (std::size_t i = 0; i < parts.size(); ++i) engine.accumulate(task.make_batch(feed.next(), transform, batch));
    return update();
  };
  const Timing fed = mean_time(fed_update, 2 * rounds);
  row.update({{"data", feed.data()},
              {"workers", feed.workers()},
              {"fed_step_ms", 1e3 * fed.wall_seconds},
              {"fed_images_per_s", static_cast<double>(batch) / fed.wall_seconds},
              {"fed_busy_cores", fed.cpu_seconds / fed.wall_seconds},
              {"peak_bytes", peak_memory_bytes(device)}});
  return with_profile(std::move(row), {work, budget, plan}, [&] { fed_update().item(); }, trace);
}

}  // namespace keel::bench

// `keel bench step`: the time of a whole update, and its profile.
#include <cmath>
#include <limits>
#include <tuple>

#include "bench/bench.h"
#include "core/device.h"
#include "core/files.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/system/host_memory.h"
#include "data/dataset/dataset.h"
#include "dist/launch/placement.h"
#include "memory/plan.h"
#include "models/registry.h"
#include "optim/schedule.h"
#include "profile/recording.h"
#include "profile/scopes.h"
#include "runtime/devices.h"
#include "runtime/model_setup.h"
#include "train/engine.h"
#include "train/profiler.h"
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

/// The training images of data.root, or null: with a warning, if they are there but cannot serve.
std::shared_ptr<const data::Source> real_images(const config::Config& config, const Settings& settings) {
  if (settings.data.root.value_or("synthetic") == "synthetic") return nullptr;
  std::string problem = "data.root has fewer images than a batch, or more classes than model.classes.";
  try {
    const data::TrainingData data = data::open_without_scoring(config);
    if (data.train->size() >= settings.train.batch_size && data.classes <= settings.model.classes) return data.train;
  } catch (const InputError& error) {
    problem = error.cause();
  }
  log::warn("{} So the loader is fed with noise.", problem);
  return nullptr;
}

/// What a forward pass on the CPU keeps for backward: the allocator gets it back when the loss is dropped.
double saved_bytes_per_image(train::Engine& engine, const Batch& batch) {
  at::Tensor loss = engine.forward(batch);
  const std::int64_t with_graph = host_memory().live_bytes;
  loss.reset();
  const std::int64_t saved = with_graph - host_memory().live_bytes;
  std::ignore = engine.discard();
  return static_cast<double>(saved) / static_cast<double>(batch.images.size(0));
}

void refuse_unwritable(const fs::path& trace) {
  constexpr const char* kOtherTrace = "Name another file with --trace.";
  if (trace.empty()) throw InputError("--trace is empty.", kOtherTrace);
  try {
    profile::check_trace_file(trace);
  } catch (const Error& error) {
    throw InputError(error.cause(), kOtherTrace);
  }
}

/// Profiles `step`, which is warm, and adds to its `row`. Without a `trace`, a profiler that fails costs only a
/// warning.
StepFigures with_profile(Json row, const memory::MemoryEstimate& memory, const std::function<void()>& step,
                         const std::optional<fs::path>& trace) {
  const c10::Device device = memory.work.compute.device;
  const std::int64_t resident = peak_resident_bytes();  // before the profiler adds to it
  if (resident > 0 && device.is_cpu()) row["peak_resident_bytes"] = resident;
  std::optional<profile::Recording> recording;
  std::int64_t steps = 0;
  try {
    steps = train::steps_to_record(memory);
    recording.emplace(device);
  } catch (const Error& error) {
    if (trace) throw;
    log::warn("{} So operators are not counted. {}", error.cause(), error.fix());
    return {.row = std::move(row)};
  }
  if (!trace) steps = 1;
  for (std::int64_t i = 0; i < steps; ++i) profile::within(profile::kStep, step);
  profile::Summary summary = profile::summarise(recording->stop(), steps);
  if (trace) {
    recording->save(*trace);
    log::info("trace: {}", trace->string());
  }

  row["operator_calls"] = std::llround(summary.step.calls);
  if (device.is_cpu() || summary.step.gpu_ms > 0) {
    // The profiler slows a GPU's launches, but not its kernels. On the CPU, other load slows all of a step alike.
    const double step_ms = device.is_cpu() ? summary.step.host_ms : row.at("step_ms").get<double>();
    const double products_ms = summary.ms(summary.kinds[profile::kProducts]);
    row["matmul_ms"] = products_ms;
    row["matmul_share"] = products_ms / step_ms;
  } else {
    log::warn("CUPTI has reported no kernel, so the matrix products are not timed");
  }
  return {.row = std::move(row), .profile = std::move(summary)};
}

}  // namespace

StepFigures measure_step(config::Config config, int rounds, const std::optional<fs::path>& trace) {
  if (trace) refuse_unwritable(*trace);
  runtime::check_model(config);
  const c10::Device device = dist::first_device(config);
  const Compute compute = runtime::claim_compute(config, device, cores_beside(device));
  config.resolve_classes(data::kSyntheticClasses);
  Settings settings = config.settings();
  if (std::exchange(settings.distill.teacher, std::nullopt)) {
    log::warn("this step learns labels, without the teacher; keel distill --profile times a distillation");
  }
  const std::int64_t batch = settings.train.batch_size = batch_size(config, compute);
  const memory::MemoryBudget budget = memory::find_budget(settings, compute, /*local_world_size=*/1);
  const memory::Workload work(settings, compute);
  const memory::MemoryPlan plan = memory::plan_training(config, work, budget);
  const std::int64_t micro_batch = plan.images_per_pass(batch);
  const auto model = create_backbone(settings.model, settings.train.seed);
  memory::apply_plan(plan, *model);
  const train::ClassificationTask task;
  train::Engine engine(model, task.make_objective(settings, *model, compute.device), settings, compute);
  runtime::log_model(settings, *model, compute);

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
  if (device.is_cpu()) {
    row["saved_bytes_per_image"] = saved_bytes_per_image(engine, task.make_batch(parts.front(), transform, batch));
    return with_profile(std::move(row), {work, budget, plan}, step, trace);
  }

  // On a GPU, the loader also feeds a series of updates, with the run's augmentation and workers.
  const std::shared_ptr<const data::Source> real = real_images(config, settings), images = real ? real : noise;
  const std::int64_t workers = data::loader_workers(settings.data, compute), count = std::ssize(parts);
  const data::Sampler sampler(images->size(), settings);
  const auto samples = [&](std::int64_t i) {
    return sampler.sample_batch(i / count, data::Range{0, batch}.part(i % count, count));
  };
  data::Loader feed(
      data::Loader::Job::for_training(images, settings, std::numeric_limits<std::int64_t>::max(), samples), workers,
      device);
  data::DamageLog damage;
  const auto fed_update = [&] {
    for (std::int64_t i = 0; i < count; ++i) {
      const data::LoadedBatch loaded = profile::within(profile::kData, [&] { return feed.next(); });
      damage.note(loaded.damaged);
      engine.accumulate(task.make_batch(loaded, transform, batch));
    }
    return update();
  };
  const Timing fed = mean_time(fed_update, 2 * rounds);
  row.update({{"data", real ? settings.data.root.value_or("").string() : "synthetic"},
              {"workers", workers},
              {"fed_step_ms", 1e3 * fed.wall_seconds},
              {"fed_images_per_s", static_cast<double>(batch) / fed.wall_seconds},
              {"fed_busy_cores", fed.cpu_seconds / fed.wall_seconds},
              {"peak_bytes", peak_memory_bytes(device)}});
  return with_profile(std::move(row), {work, budget, plan}, [&] { fed_update().item(); }, trace);
}

}  // namespace keel::bench

#include "memory/estimate.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/device.h"
#include "core/files.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "eval/knn.h"
#include "models/registry.h"
#include "train/machine_use.h"
#include "train/model_setup.h"
#include "train/new_run.h"
#include "train/recipe.h"
#include "weights/pretrained.h"

namespace keel::train {
namespace {

struct MemoryPart {
  const char* key;
  const char* name;
  double bytes;
  std::string remark;
};

/// Whether a save in the background should be over before the next pass has taken much. A core takes as long for the
/// forward pass of some 800 tokens as a local disk for the state.
bool saves_before_the_peak(const MemoryEstimate& estimate) {
  constexpr double kTokensPerThread = 2048;
  const auto& [work, budget, plan] = estimate;
  const double tokens = work.model.tokens * static_cast<double>(plan.images_per_pass(work.share));
  return plan.saves_in_background && work.compute.device.is_cpu() &&
         tokens >= kTokensPerThread * static_cast<double>(work.compute.threads);
}

/// What to expect. The plan itself leaves room for a disk of any speed.
double peak_of(const MemoryEstimate& estimate) {
  const MemoryUse use = estimate_memory(estimate.work, estimate.plan);
  if (!saves_before_the_peak(estimate)) return estimate.budget.program + use.peak;
  MemoryPlan without_copy = estimate.plan;
  without_copy.saves_in_background = false;
  const double while_saving = use.peak - use.activations;
  return estimate.budget.program + std::max(estimate_memory(estimate.work, without_copy).peak, while_saving);
}

std::vector<MemoryPart> parts_of(const MemoryEstimate& estimate) {
  const auto& [work, budget, plan] = estimate;
  const MemoryUse use = estimate_memory(work, plan);
  const bool on_cpu = work.compute.device.is_cpu();
  std::string saving = plan.saves_in_background ? "in the background" : "in the foreground";
  if (saves_before_the_peak(estimate)) saving += "; only a slow disk adds it to the peak";
  const std::string host = on_cpu ? "" : ", on the host";
  std::vector<MemoryPart> parts{
      {"program", "program and libraries", budget.program, on_cpu ? "" : "with the workspaces of cuBLAS"},
      {"weights", "weights", use.weights, work.model.casts > 0 ? "with their copies for the products" : ""},
      {"gradients", "gradients", use.gradients, work.exchanges_gradients ? "with the buckets that are sent" : ""},
      {"optimizer", "optimiser", use.optimizer, work.settings.optimizer.name},
      {"ema", "EMA", use.ema, ""},
      {"activations", "activations", use.activations, ""},
      {"loader", "loader", use.loader, count_of(loader_workers(work.settings.data, work.compute), "worker") + host},
      {"evaluation", "evaluation", use.evaluation,
       work.evaluates ? count_of(plan.evaluation_batch, "image") + " at a time, in place of the activations" : ""},
      {"saving", "saving", use.saving, saving + host}};
  if (work.teacher) parts.insert(parts.begin() + 2, {"teacher", "teacher", use.teacher, work.teacher->arch});
  return parts;
}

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

double MemoryEstimate::spare_on_host() const {
  const MemoryUse use = estimate_memory(work, plan);
  return std::max(work.compute.device.is_cpu() ? budget.bytes - budget.program - use.peak
                                               : budget.host_bytes - use.loader - use.saving,
                  0.0);
}

std::string MemoryEstimate::summary() const {
  return fmt::format("about {} at the peak, and {}; {}{}", format_bytes(peak_of(*this)), budget.text,
                     plan_text(work, plan),
                     work.saves_midway && !plan.saves_in_background ? ", checkpoints written in the foreground" : "");
}

std::string MemoryEstimate::table() const {
  const Settings& settings = work.settings;
  std::string text = fmt::format("model: {}, {}, {} per image\n", settings.model.arch,
                                 count_of(std::llround(work.model.parameters), "parameter"),
                                 count_of(std::llround(work.model.tokens), "token"));
  if (!models::knows_footprint(settings.model)) {
    text += "This backbone does not state its memory, so all of this is a guess.\n";
  }
  text += fmt::format("each rank: {} of {} per update, on {} in {}\nplan: {}\n\n", with_commas(work.share),
                      count_of(settings.train.batch_size, "image"), work.compute.device.str(),
                      precision_name(work.compute.precision), plan_text(work, plan));
  std::vector<MemoryPart> rows = parts_of(*this);
  rows.push_back({"peak", "peak", peak_of(*this), budget.text});
  for (const MemoryPart& row : rows) {
    text += fmt::format("{:<22}{:>11}{}{}\n", row.name, format_bytes(row.bytes), row.remark.empty() ? "" : "  ",
                        row.remark);
  }
  return text;
}

Json MemoryEstimate::to_json() const {
  Json parts;
  for (const MemoryPart& part : parts_of(*this)) parts[part.key] = std::llround(part.bytes);
  return {{"parameters", std::llround(work.model.parameters)},
          {"tokens", std::llround(work.model.tokens)},
          {"device", work.compute.device.str()},
          {"precision", precision_name(work.compute.precision)},
          {"micro_batch", plan.images_per_pass(work.share)},
          {"micro_batches", plan.passes(work.share)},
          {"recompute", plan.recomputed_layers},
          {"keep_activations", plan.keeping_layers},
          {"saves_in_background", plan.saves_in_background},
          {"peak_bytes", std::llround(peak_of(*this))},
          {"available_bytes", std::llround(budget.bytes)},
          {"parts", parts}};
}

MemoryEstimate estimate_run(config::Config config, const dist::Demand& demand) {
  const Settings& settings = config.settings();
  adopt_weights(config);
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

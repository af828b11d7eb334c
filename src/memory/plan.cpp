#include "memory/plan.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/failure.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"

namespace keel::memory {
namespace {

/// Searches by bisection for the largest number from `least` to `most` that passes, or else returns `least`.
std::int64_t largest_passing(std::int64_t least, std::int64_t most, const std::function<bool(std::int64_t)>& passes) {
  if (passes(most)) return most;
  while (least < most) {
    const std::int64_t middle = least + ((most - least + 1) / 2);
    if (passes(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

bool may_recompute(const Workload& work) {
  return !work.settings.train.recompute && !work.settings.train.freeze_backbone &&
         work.model.kept_by_recomputed_layer < work.model.kept_by_layer;
}

/// What cannot be lowered: stored weights fix the model but for its image size, and a checkpoint fixes that too.
enum class Fixed : std::uint8_t { kNothing, kModel, kRun };

/// Rounds up to the last digit that `format_bytes` shows, so that a limit of that size is enough.
double rounded_up(double bytes) {
  const double digit = std::pow(1024, std::floor(std::log2(bytes) / 10)) / 10;
  return std::ceil(bytes / digit) * digit;
}

class Planner {
 public:
  Planner(const config::Config& config, const Workload& work, const MemoryBudget& budget)
      : config_(config), work_(work), budget_(budget) {}

  [[nodiscard]] bool fits(const MemoryPlan& plan) const { return needed(plan) <= budget_.bytes; }

  /// Larger passes make a CPU no faster, so there this follows from the model alone, and is the same on any machine.
  [[nodiscard]] std::int64_t max_micro_batch() const {
    const TrainSettings& train = work_.settings.train;
    if (train.micro_batch || !work_.compute.device.is_cpu()) {
      return std::min(train.micro_batch.value_or(train.batch_size), train.batch_size);
    }
    const double images = kHostBudget / activations_per_image({work_.settings, Compute()}, {});
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(images), 1, train.batch_size);
  }

  /// Recomputes as few layers as will do. The result may still not fit.
  [[nodiscard]] MemoryPlan with_micro_batch(std::int64_t micro_batch) const {
    const std::int64_t depth = work_.stages.depth();
    if (!may_recompute(work_)) return {micro_batch, recomputed_by_user()};
    return {micro_batch,
            depth - largest_passing(0, depth, [&](std::int64_t kept) { return fits({micro_batch, depth - kept}); })};
  }

  [[nodiscard]] MemoryPlan best() const {
    const std::int64_t most = max_micro_batch();
    if (work_.settings.train.micro_batch) return with_micro_batch(most);
    const MemoryPlan found{
        largest_passing(1, most, [&](std::int64_t images) { return fits({images, recomputed_by_user()}); })};
    return with_micro_batch(found.micro_batch == most ? most : found.images_per_pass(work_.share));
  }

  [[nodiscard]] std::int64_t evaluation_batch(MemoryPlan plan) const {
    return largest_passing(1, plan.micro_batch, [&](std::int64_t images) {
      plan.evaluation_batch = images;
      return fits(plan);
    });
  }

  /// The most layers that can keep all their activations beside everything else in the plan.
  [[nodiscard]] std::int64_t keeping_layers(MemoryPlan plan) const {
    const TrainSettings& train = work_.settings.train;
    if (work_.model.added_by_keeping == 0 || train.freeze_backbone) return 0;
    const std::int64_t left = work_.stages.depth() - plan.recomputed_layers;
    const bool is_bounded = work_.compute.device.is_cpu() && !train.keep_activations;
    return largest_passing(0, std::min(train.keep_activations.value_or(left), left), [&](std::int64_t layers) {
      plan.keeping_layers = layers;
      return fits(plan) && (!is_bounded || estimate_memory(work_, plan).activations <= kHostBudget);
    });
  }

  [[nodiscard]] bool fits_with_snapshot(MemoryPlan plan) const {
    plan.saves_in_background = true;
    if (work_.compute.device.is_cpu()) return fits(plan);
    const MemoryUse use = estimate_memory(work_, plan);
    return use.saving + use.loader <= budget_.host_bytes;
  }

  /// A guess of the activations is no reason to refuse: such a run finds out by trying.
  void refuse_unless_fits(const MemoryPlan& plan, Fixed fixed) const {
    if (fits(plan)) return;
    const MemoryUse use = estimate_memory(work_, plan);
    const double state = use.weights + use.teacher + use.gradients + use.optimizer + use.ema;
    if (work_.is_guess && budget_.program + state <= budget_.bytes) return;
    const TrainSettings& train = work_.settings.train;
    const MemoryPlan least{1, work_.stages.depth()};
    if (train.recompute && fits({plan.micro_batch, least.recomputed_layers})) {
      throw config_.error({.key = "train.recompute",
                           .cause = fmt::format("is {}, which {}", *train.recompute, need_text(plan)),
                           .fix = "Raise it, or use train.recompute=auto. The results stay the same."});
    }
    if (fits(least)) {
      throw config_.error({.key = "train.micro_batch",
                           .cause = fmt::format("is {}, which {}", plan.micro_batch, need_text(plan)),
                           .fix = "Lower it, or use train.micro_batch=auto. The batch and the rate stay the same."});
    }
    throw InputError(fmt::format("even for one image at a time, a model of {}, with {:.0f} tokens, {}",
                                 work_.stages.text(), work_.model.tokens, need_text(least)),
                     fmt::format("{}{}.", budget_.is_limit ? "Raise train.memory_limit" : "Free some memory",
                                 what_to_lower(least, fixed)));
  }

 private:
  /// The most that activations take on the CPU, unless a setting asks for more.
  static constexpr double kHostBudget = 0x1.0p31;

  /// The peak, with a margin for the estimate's error, and on a GPU for the allocator's gaps.
  [[nodiscard]] double needed(const MemoryPlan& plan) const {
    return budget_.program + (estimate_memory(work_, plan).peak * (work_.compute.device.is_cpu() ? 1.08 : 1.25));
  }

  [[nodiscard]] std::int64_t recomputed_by_user() const {
    return std::min(work_.settings.train.recompute.value_or(0), work_.stages.depth());
  }

  [[nodiscard]] std::string need_text(const MemoryPlan& plan) const {
    return fmt::format("needs {} of memory, and {}.", format_bytes(rounded_up(needed(plan))), budget_.text);
  }

  /// The end of a fix, such as ", or lower model.width". It is empty if no setting would help.
  [[nodiscard]] std::string what_to_lower(const MemoryPlan& plan, Fixed fixed) const {
    Workload lone_worker = work_;
    lone_worker.settings.data.workers = 1;
    if (Planner(config_, lone_worker, budget_).fits(plan)) return ", or lower data.workers";
    const ModelSettings& model = work_.settings.model;
    const MemoryUse use = estimate_memory(work_, plan);
    if (use.teacher > use.peak / 4) return ", or choose a smaller distill.teacher";
    const bool is_by_images = std::max(use.activations, use.evaluation) + use.loader > use.peak / 2;
    if (fixed != Fixed::kNothing) return is_by_images && fixed == Fixed::kModel ? ", or lower model.image_size" : "";
    if (work_.stages.all.size() > 1) return ", or lower model.image_size, or choose a smaller model";
    const double head = static_cast<double>(work_.stages.width()) * static_cast<double>(model.classes.value_or(0));
    if (head > work_.model.parameters / 2) return ", or lower model.classes or model.width";
    if (is_by_images) return ", or lower model.image_size or model.width, or raise model.patch_size";
    return fmt::format(", or lower model.width or model.depth{}",
                       use.ema > 0 ? ", or turn off the moving average with train.ema_decay=null" : "");
  }

  const config::Config& config_;
  const Workload& work_;
  const MemoryBudget& budget_;
};

}  // namespace

MemoryPlan plan_training(const config::Config& config, const Workload& work, const MemoryBudget& budget,
                         const EarlierPlans& earlier) {
  const Planner planner(config, work, budget);
  MemoryPlan plan = planner.best();
  const Fixed at_start = work.settings.model.weights ? Fixed::kModel : Fixed::kNothing;
  planner.refuse_unless_fits(plan, earlier.resumes ? Fixed::kRun : at_start);
  if (earlier.recorded && !work.settings.train.micro_batch) {
    const MemoryPlan same =
        planner.with_micro_batch(std::min(earlier.recorded->micro_batch, work.settings.train.batch_size));
    const std::int64_t affordable = std::max(earlier.recorded->recomputed_layers, plan.recomputed_layers);
    if (planner.fits(same) && same.recomputed_layers <= affordable) {
      if (same.passes(work.share) > plan.passes(work.share) && !earlier.ceiling) {
        log::info("the run keeps its micro-batch of {}; add train.micro_batch=auto for a larger one", same.micro_batch);
      }
      plan = same;
    } else if (same.passes(work.share) != plan.passes(work.share)) {
      log::warn("the run's micro-batch of {} no longer fits, since {}; results change by rounding only",
                same.micro_batch, budget.text);
    }
  }
  if (earlier.ceiling) {
    plan.micro_batch = std::min(plan.micro_batch, earlier.ceiling->micro_batch);
    plan.recomputed_layers = std::max(plan.recomputed_layers, earlier.ceiling->recomputed_layers);
  }
  plan.evaluation_batch = planner.evaluation_batch(plan);
  const bool host_ran_out = earlier.ceiling && work.compute.device.is_cpu();
  plan.saves_in_background = work.saves_midway && !host_ran_out && planner.fits_with_snapshot(plan);
  plan.keeping_layers = planner.keeping_layers(plan);
  if (earlier.ceiling) plan.keeping_layers = std::min(plan.keeping_layers, earlier.ceiling->keeping_layers);
  return plan;
}

std::int64_t plan_inference(const config::Config& config, const Compute& compute, const MemoryBudget& budget) {
  Workload work(config.settings(), compute);
  work.trains = false;
  work.evaluates = true;
  const Planner planner(config, work, budget);
  planner.refuse_unless_fits({}, Fixed::kModel);
  return planner.evaluation_batch({.micro_batch = planner.max_micro_batch()});
}

std::optional<MemoryPlan> smaller_plan(const Workload& work, const MemoryPlan& plan) {
  const std::int64_t images = plan.images_per_pass(work.share);
  const std::int64_t kept_layers = may_recompute(work) ? work.stages.depth() - plan.recomputed_layers : 0;
  MemoryPlan smaller = plan;
  smaller.keeping_layers = plan.keeping_layers / 2;
  smaller.saves_in_background = plan.saves_in_background && !work.compute.device.is_cpu();
  if (smaller.keeping_layers > 0) return smaller;  // backward holds one layer's activations in any case
  if (kept_layers > 0 && (images == 1 || work.settings.train.micro_batch)) {
    smaller.recomputed_layers += (kept_layers + 1) / 2;
  } else if (images > 1) {
    smaller.micro_batch = (images + 1) / 2;
  } else {
    return std::nullopt;
  }
  return smaller;
}

MemoryPlan plan_for_retry(const Workload& work, const MemoryPlan& failed, std::int64_t step, bool can_retry) {
  const std::optional<MemoryPlan> next = smaller_plan(work, failed);
  if (!next) {
    const TrainSettings& train = work.settings.train;
    std::string fix = train.memory_limit ? "Raise train.memory_limit" : "Free some memory";
    if (!work.compute.device.is_cpu()) fix += " (nvidia-smi shows what else holds it)";
    if (train.recompute && *train.recompute < work.stages.depth()) fix += " or use train.recompute=auto";
    throw Error(fmt::format("{}, even with {}.", out_of_memory_text(work, step), plan_text(work, failed)),
                fix + ", and the same command resumes the run. Failing that, lower model.image_size or model.width.");
  }
  if (can_retry) return *next;
  std::string overrides =
      fmt::format("train.micro_batch={} train.recompute={}", next->micro_batch, next->recomputed_layers);
  if (work.model.added_by_keeping > 0) overrides += fmt::format(" train.keep_activations={}", next->keeping_layers);
  throw RelayedError({.cause = out_of_memory_text(work, step) + ", too late to try it again.",
                      .fix = "Run the same command with " + overrides +
                             ", which keeps the batch and the rate. It resumes from the last checkpoint.",
                      .note_for_restart = to_line({next->micro_batch, next->recomputed_layers, next->keeping_layers})});
}

std::optional<MemoryPlan> plan_in_note(const std::string& note) {
  if (note.empty()) return std::nullopt;
  const nlohmann::json figures = parse_json(note);
  return MemoryPlan{.micro_batch = figures.at(0), .recomputed_layers = figures.at(1), .keeping_layers = figures.at(2)};
}

void apply_plan(const MemoryPlan& plan, Backbone& model) {
  model.recompute_layers(plan.recomputed_layers);
  model.keep_activations(plan.keeping_layers);
}

std::string plan_text(const Workload& work, const MemoryPlan& plan) {
  return fmt::format(
      "micro-batches of up to {}, {} of {} recomputed{}", plan.images_per_pass(work.share), plan.recomputed_layers,
      count_of(work.stages.depth(), "layer"),
      work.model.added_by_keeping > 0 ? fmt::format(", {} keeping all activations", plan.keeping_layers) : "");
}

std::string out_of_memory_text(const Workload& work, std::int64_t step) {
  return fmt::format("step {} ran out of memory{}", step, work.compute.device.is_cpu() ? "" : " on the GPU");
}

}  // namespace keel::memory

// Chooses the micro-batch and what each layer keeps, so that a rank's work fits its memory. See docs/memory.md.
#pragma once

#include <optional>
#include <string>

#include "config/config.h"
#include "memory/budget.h"
#include "memory/usage.h"

namespace keel::memory {

/// Plans that the run has had before.
struct EarlierPlans {
  /// The checkpoint's plan. Under `auto` its micro-batch is kept if it still fits, so that the sums keep their order.
  std::optional<MemoryPlan> recorded;
  /// The plan that a rank has asked for after running out of memory. The new plan is no larger.
  std::optional<MemoryPlan> ceiling;
  /// Whether the run goes on from a checkpoint.
  bool resumes = false;
};

/// Throws InputError if no plan that the settings allow fits.
MemoryPlan plan_training(const config::Config& config, const Workload& work, const MemoryBudget& budget,
                         const EarlierPlans& earlier = {});

/// The images in each pass of a command that does not train. Throws InputError if one does not fit.
std::int64_t plan_inference(const config::Config& config, const Compute& compute, const MemoryBudget& budget);

/// The plan to try next, if there is any. It halves the layers that keep all activations, then the micro-batch, and
/// then the layers that are not recomputed. If train.micro_batch is set, the last two change places.
std::optional<MemoryPlan> smaller_plan(const Workload& work, const MemoryPlan& plan);

/// Returns the smaller plan for an update that has run out of memory, and throws Error if there is none. If the rank
/// cannot retry the update alone, it throws a RelayedError, on which Keel's launcher restarts the job with that plan.
MemoryPlan plan_for_retry(const Workload& work, const MemoryPlan& failed, std::int64_t step, bool can_retry);

/// The plan that such an error has left for the ranks of a restart.
std::optional<MemoryPlan> plan_in_note(const std::string& note);

/// Tells the model what its layers are to keep.
void apply_plan(const MemoryPlan& plan, Backbone& model);

/// "micro-batches of up to 8, 0 of 12 layers recomputed, 7 keeping all activations"
std::string plan_text(const Workload& work, const MemoryPlan& plan);

/// "step 7 ran out of memory on the GPU"
std::string out_of_memory_text(const Workload& work, std::int64_t step);

}  // namespace keel::memory

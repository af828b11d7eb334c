// Choosing the micro-batch, then what each layer keeps, so that a rank's work fits its room. See docs/memory.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/config.h"
#include "memory/budget.h"
#include "memory/usage.h"

namespace keel::train {

/// Plans that the run has had before.
struct EarlierPlans {
  /// That of its checkpoint. Under `auto` its micro-batch is kept if it still fits, so that the sums keep their order.
  std::optional<MemoryPlan> recorded;
  /// What a rank that ran out of memory has asked for. The new plan is no larger.
  std::optional<MemoryPlan> ceiling;
  /// Whether it goes on from a checkpoint.
  bool resumes = false;
};

/// Throws InputError if no plan that the settings allow fits.
MemoryPlan plan_training(const config::Config& config, const Workload& work, const MemoryBudget& budget,
                         const EarlierPlans& earlier = {});

/// The images in each pass of a command that does not train. Throws InputError if one does not fit.
std::int64_t plan_inference(const config::Config& config, const Compute& compute, const MemoryBudget& budget);

/// The next one to try when `plan` has run out of memory, if there is any.
std::optional<MemoryPlan> smaller_plan(const Workload& work, const MemoryPlan& plan);

/// Tells the model what its layers are to keep.
void apply_plan(const MemoryPlan& plan, Backbone& model);

/// "micro-batches of up to 8, 0 of 12 layers recomputed, 7 keeping all activations"
std::string plan_text(const Workload& work, const MemoryPlan& plan);

}  // namespace keel::train

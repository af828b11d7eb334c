// DINOv2's linear evaluation: many heads learn at once on the frozen backbone, and the best is reported.
#pragma once

#include <memory>
#include <string>

#include "eval/inference.h"
#include "memory/budget.h"

namespace keel::train {

struct ProbeData {
  std::shared_ptr<const data::Source> train, validation;
  std::int64_t classes = 0;
};

/// Gives `linear_top1`, and logs which head that was. All ranks call it: they share the backbone's passes, and each
/// updates every head alike. Throws InputError if the heads do not fit the room.
Score score_by_linear_probe(Backbone& model, const ProbeData& data, const Settings& settings, const Compute& compute,
                            const dist::Group& group, const MemoryBudget& budget, std::int64_t batch);

}  // namespace keel::train

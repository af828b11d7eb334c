// DINOv2's linear evaluation: many heads learn at once on the frozen backbone, and the best is reported.
#pragma once

#include "data/dataset/dataset.h"
#include "eval/inference.h"
#include "memory/budget.h"

namespace keel::eval {

/// Gives linear_top1, and logs which head that was. All ranks call it: they share the backbone's passes, and each
/// updates every head alike. Throws InputError if the heads do not fit the budget.
Score score_linear_probe(Backbone& model, const data::DatasetSplits& data, const InferenceContext& context,
                         const memory::MemoryBudget& budget);

}  // namespace keel::eval

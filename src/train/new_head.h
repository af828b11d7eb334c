// The start of a new head on trained weights.
#pragma once

#include <memory>

#include "data/source.h"
#include "keel/backbone.h"
#include "memory/estimate.h"
#include "train/update_schedule.h"

namespace keel::train {

/// A short run cannot learn a head from its usual initial values, and the gradients of a poor head harm the backbone.
/// So a linear head starts as the logistic regression of the labels on the embeddings of some training images, and any
/// other near zero. For one rank alone. Moves the model to the device.
void start_new_head(Backbone& model, const std::shared_ptr<const data::Source>& images, const MemoryEstimate& memory,
                    const UpdateSchedule& schedule);

}  // namespace keel::train

// How a model sees its images, in a run and in an evaluation. Rank 0 decides, and tells the others.
#pragma once

#include "config/config.h"
#include "data/data_set.h"
#include "dist/group.h"
#include "train/start.h"

namespace keel::train {

/// All ranks call it, as they do the next. Both throw InputError.
/// `as_given` is what the run folder's config will state.
void settle_conventions(const Start& start, const data::TrainingData& data, config::Config& config, Settings& as_given,
                        const dist::Group& group);

/// What weights are about to be used for.
struct UseOfWeights {
  /// Whether Keel has not trained them.
  bool are_foreign = false;
  /// Whether a classifier is fitted to their features, which makes it a new task.
  bool probes = false;
};

/// Settles what the weights, which have filled in the settings, leave open.
void settle_conventions(const data::Split& split, UseOfWeights use, config::Config& config, const dist::Group& group);

}  // namespace keel::train

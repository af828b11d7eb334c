// Divides a data set between training and validation, so that no score is of an image that the weights were trained on.
// The functions throw InputError if that cannot be made sure, or if it leaves nothing to score.
#pragma once

#include "data/dataset/dataset.h"
#include "data/sources/layout.h"

namespace keel::data {

void log_split(std::string_view kind, const Split& split);

/// Takes the layout's two splits, or holds out data.holdout of its training images if it has only those.
DatasetSplits split_for_training(const config::Config& config, const Layout& layout, const Provenance& weights,
                                 bool with_fingerprints);

/// Leaves the weights' training images out of `scored`, which is the part of the layout at `place`.
Split without_training_images(const config::Config& config, const Layout& layout, const Provenance& weights,
                              const Split& scored, const fs::path& place);

}  // namespace keel::data

// Fetches data.root=hf:OWNER/NAME.
#pragma once

#include "data/sources/options.h"

namespace keel::data {

/// `root` itself, or its folder in the cache if it names a data set on the hub. Of Parquet files it downloads only
/// those of the splits that are used, and none for training if it `only_scores` and there are others. Of any other data
/// set it downloads all. Throws InputError.
fs::path local_root(const fs::path& root, const LayoutOptions& options, bool only_scores = false);

}  // namespace keel::data

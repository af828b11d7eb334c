// Reads the images of an index where they lie, on disk or in archives.
#pragma once

#include "data/source.h"
#include "data/sources/index/index_cache.h"

namespace keel::data {

/// Logs the warnings of the index. The digests of the images are kept in `cache`, under `cache_inputs`.
Split open_index(Index index, IndexCache cache = {}, std::vector<std::string> cache_inputs = {});

}  // namespace keel::data

#pragma once

#include "data/source.h"
#include "data/sources/index/digests.h"
#include "data/sources/index/index.h"

namespace keel::data {

/// The images of the index, read where they lie. Logs its warnings.
Split open_index(Index index, DigestCache digests = {});

}  // namespace keel::data

// Pictures that describe the images of a data set, and are not among them.
#pragma once

#include <cstdint>

#include "data/sources/selection.h"

namespace keel::data {

/// Removes what lies in a folder such as masks/ beside images/, and masks/1.png or 1_mask.png beside 1.jpg. Returns how
/// many there were.
std::int64_t remove_annotations(Selection& all);

}  // namespace keel::data

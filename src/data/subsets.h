// Some of the images of a split.
#pragma once

#include "data/source.h"

namespace keel::data {

/// How many of the images each of that many classes has.
std::vector<std::int64_t> count_by_class(const Source& images, std::size_t classes);

/// The images whose mark is `marked`. All else stays as it is in the whole.
Split part_of(const Split& split, const std::vector<bool>& marks, bool marked);

/// At most that many of the images, evenly spaced.
std::shared_ptr<const Source> thin_out(const std::shared_ptr<const Source>& images, std::int64_t most);

}  // namespace keel::data

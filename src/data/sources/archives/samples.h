// WebDataset's samples: the members of an archive that share a key.
#pragma once

#include "data/sources/index/listing.h"

namespace keel::data {

/// Gives each image the label of its sample's .cls entry, and then keeps the images alone. Throws
/// InputError if a sample has several images that could be meant.
void label_samples(Listing& listing);

}  // namespace keel::data

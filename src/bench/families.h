// The five families of backbones at a like size, for `keel compare`.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"

namespace keel::bench {

struct Family {
  std::string arch;
  /// The KEY=VALUE overrides that make it.
  std::vector<std::string> settings;
};

/// The ViT comes first, with the config's width and depth. Each other family gets the nearest depth at which some width
/// gives it the ViT's parameters within a tenth, heads apart, or else the best match. Where the config leaves them out,
/// the image size follows from the data, and the patch size from the image size. Throws InputError.
std::vector<Family> families_of_like_size(const config::Config& config);

}  // namespace keel::bench

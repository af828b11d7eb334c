// Before any work, the ranks make sure that they are about to do the same. All ranks call these.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "dist/group.h"

namespace keel::runtime {

/// Gives the other ranks the values that rank 0 has taken from weights, for those of `keys` that they leave open.
void inherit_from_main_rank(config::Config& config, const std::vector<std::string>& keys, const dist::Group& group);

/// Gives the other ranks the preprocessing that rank 0 has chosen for the images: see data/dataset/preprocessing.h.
void broadcast_preprocessing(config::Config& config, const dist::Group& group);

/// Fails with an InputError that lists the differences. Paths, and the use of each machine, may differ.
void agree_on_settings(const Settings& settings, const dist::Group& group);

/// Fails with an InputError unless all ranks pass the same `fact`, which completes "rank 1 has ...".
void agree_on(const std::string& fact, const std::string& fix, const dist::Group& group);

/// The same for a list of `count` images. `kind` is such as "training image".
void agree_on_images(std::int64_t count, const std::string& kind, const std::string& fingerprint,
                     const dist::Group& group);

}  // namespace keel::runtime

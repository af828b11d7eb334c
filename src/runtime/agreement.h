// Before any work, the ranks make sure that they are about to do the same.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "dist/group.h"

namespace keel::train {

/// Gives the other ranks the values that rank 0 has taken from weights, for those of `keys` that they leave open.
void inherit_from_leader(config::Config& config, const std::vector<std::string>& keys, const dist::Group& group);

/// Fails with an InputError that lists the differences. Paths, and the use of each machine, may differ.
void agree_on_settings(const Settings& settings, const dist::Group& group);

/// Something that a rank has found out.
struct Finding {
  /// Completes "rank 1 has ...".
  std::string text;
  /// For when they differ.
  std::string fix;
};

/// Fails with an InputError for the first that differs.
void agree_on(const std::vector<Finding>& findings, const dist::Group& group);

/// The images, in words that change with `fingerprint`. `kind` is such as "training image".
Finding images_found(std::int64_t count, const std::string& kind, const std::string& fingerprint);

}  // namespace keel::train

// timm's strings for RandAugment, such as rand-m9-mstd0.5-inc1.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "keel/settings.h"

namespace keel::config {

struct RandAugmentPolicy {
  /// The strength, on a scale of 0 to 10.
  double magnitude = 10;
  /// The standard deviation of the magnitude. Above 100, the magnitude is uniform from 0 instead.
  double deviation = 0;
  double most = 10;
  /// Operations drawn for each image, and the chance that each is applied.
  std::int64_t count = 2;
  double chance = 0.5;
  /// Whether every operation grows stronger with the magnitude.
  bool increasing = false;

  bool operator==(const RandAugmentPolicy&) const = default;
};

/// Empty if RandAugment is off. Throws InputError, whose message begins with `place`.
std::optional<RandAugmentPolicy> rand_augment_of(const AugmentSettings& augment, std::string_view place = {});

}  // namespace keel::config

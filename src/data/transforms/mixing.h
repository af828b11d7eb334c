// Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019): what an image takes from its partner.
#pragma once

#include <cstdint>
#include <optional>

#include "data/image.h"

namespace keel::data {

struct Mix {
  /// Of the target: 1 - lambda. Without a box, of each pixel too.
  double partner_share = 0;
  /// CutMix: the pixels that are the partner's.
  std::optional<Box> box;

  bool operator==(const Mix&) const = default;
};

bool has_cutmix(const AugmentSettings& augment);
/// Whether these settings ever mix.
bool mixes(const AugmentSettings& augment);

Mix draw_mix(ImageSize image, const AugmentSettings& augment, std::uint64_t key);

}  // namespace keel::data

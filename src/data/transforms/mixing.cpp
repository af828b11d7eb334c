#include "data/transforms/mixing.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"

namespace keel::data {
namespace {

/// Along one axis.
struct CutSpan {
  std::int64_t begin = 0;
  std::int64_t length = 0;
};

std::int64_t whole_pixels(std::int64_t side, double share) {
  return static_cast<std::int64_t>(static_cast<double>(side) * share);
}

CutSpan span_around_centre(std::int64_t side, double share, Random& random) {
  const std::int64_t reach = whole_pixels(side, share) / 2;
  const std::int64_t centre = random.below(side);
  const std::int64_t begin = std::max<std::int64_t>(centre - reach, 0);
  return {.begin = begin, .length = std::min(centre + reach, side) - begin};
}

CutSpan span_inside(std::int64_t side, double least, double most, Random& random) {
  const std::int64_t shortest = whole_pixels(side, least);
  const std::int64_t length = shortest + random.below(std::max<std::int64_t>(whole_pixels(side, most) - shortest, 1));
  return {.begin = random.below(std::max<std::int64_t>(side - length, 1)), .length = length};
}

Mix draw_cutmix(ImageSize image, const AugmentSettings& augment, Random& random) {
  const std::vector<double>& sides = augment.cutmix_sides;
  const double share = sides.empty() ? std::sqrt(random.beta(augment.cutmix)) : 0;
  const auto span = [&](std::int64_t side) {
    return sides.empty() ? span_around_centre(side, share, random)
                         : span_inside(side, sides.at(0), sides.at(1), random);
  };
  const CutSpan down = span(image.height);
  const CutSpan across = span(image.width);
  return {.partner_share =
              static_cast<double>(down.length * across.length) / static_cast<double>(image.height * image.width),
          .box = Box{.top = down.begin, .left = across.begin, .size = {.height = down.length, .width = across.length}}};
}

}  // namespace

bool has_cutmix(const AugmentSettings& augment) { return augment.cutmix > 0 || !augment.cutmix_sides.empty(); }

bool mixes(const AugmentSettings& augment) {
  return augment.enabled && augment.mix_chance > 0 && (augment.mixup > 0 || has_cutmix(augment));
}

Mix draw_mix(ImageSize image, const AugmentSettings& augment, std::uint64_t key) {
  Random random(Purpose::kMix, key);
  if (!mixes(augment) || !random.chance(augment.mix_chance)) return {};
  const bool cuts = random.chance(augment.cutmix_chance);
  if (has_cutmix(augment) && (cuts || augment.mixup == 0)) return draw_cutmix(image, augment, random);
  return {.partner_share = random.beta(augment.mixup)};
}

}  // namespace keel::data

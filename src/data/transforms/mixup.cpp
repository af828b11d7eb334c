#include "data/transforms/mixup.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "core/device.h"
#include "core/random.h"
#include "data/transforms/simd/pixel_loops.h"

namespace keel::data {
namespace {

Mix draw_cutmix(ImageSize image, const AugmentSettings& augment, Random& random) {
  const std::vector<double>& sides = augment.cutmix_sides;
  const double share = sides.empty() ? std::sqrt(random.beta(augment.cutmix)) : 0;
  // Draws the box along one axis. It is centred on any pixel and clipped, unless its sides are given: then it fits.
  const auto span = [&](std::int64_t side) {
    const auto pixels = [&](double part) { return static_cast<std::int64_t>(static_cast<double>(side) * part); };
    if (sides.empty()) {
      const std::int64_t reach = pixels(share) / 2, centre = random.below(side);
      const std::int64_t begin = std::max<std::int64_t>(centre - reach, 0);
      return std::pair{begin, std::min(centre + reach, side) - begin};
    }
    const std::int64_t shortest = pixels(sides.at(0));
    const std::int64_t length = shortest + random.below(std::max<std::int64_t>(pixels(sides.at(1)) - shortest, 1));
    return std::pair{random.below(std::max<std::int64_t>(side - length, 1)), length};
  };
  const auto [top, height] = span(image.height);
  const auto [left, width] = span(image.width);
  return {.partner_share = static_cast<double>(height * width) / static_cast<double>(image.height * image.width),
          .box = Box{.top = top, .left = left, .size = {.height = height, .width = width}}};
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

// In Mixup and CutMix alike, the partner's weight at pixel (y, x) is a factor for y times a factor for x.
at::Tensor mix_batch(const at::Tensor& images, const std::vector<Partner>& partners) {
  const std::int64_t count = std::ssize(partners), height = images.size(2), width = images.size(3);
  const at::Tensor factors = at::zeros({count, height + width}, at::kFloat);
  std::vector<std::int64_t> rows(count);
  for (std::int64_t row = 0; row < count; ++row) {
    const Mix& mix = partners[row].mix;
    const Box box = mix.box.value_or(Box{.size = {.height = height, .width = width}});
    float* lines = factors.mutable_data_ptr<float>() + (row * (height + width));
    std::fill_n(lines + box.top, box.size.height, mix.box ? 1 : static_cast<float>(mix.partner_share));
    std::fill_n(lines + height + box.left, box.size.width, 1.0F);
    rows[row] = partners[row].row;
  }
  const at::Tensor sent = send(factors, images.device());
  const at::Tensor weights = sent.narrow(1, 0, height).unsqueeze(2).mul(sent.narrow(1, height, width).unsqueeze(1));
  const at::Tensor others = images.index_select(0, send(at::tensor(rows, at::kLong), images.device()));
  return images.narrow(0, 0, count).lerp_(others, weights.unsqueeze(1));
}

void mix_line(const Mix& mix, const float* partner, std::int64_t width, float* line, std::int64_t plane) {
  for (std::int64_t c = 0; c < kChannels; ++c, partner += width, line += plane) {
    if (mix.box) {
      std::copy_n(partner + mix.box->left, mix.box->size.width, line + mix.box->left);
    } else {
      blend_row(line, partner, width, static_cast<float>(mix.partner_share));
    }
  }
}

}  // namespace keel::data

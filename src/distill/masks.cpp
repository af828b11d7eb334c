#include "distill/masks.h"

#include <cmath>

#include "config/config.h"
#include "core/random.h"

namespace keel::distill {
namespace {

/// Rounded down, though not from 28.999999999999996, which is 0.29 of 100.
std::int64_t whole_part(std::int64_t count, double share) {
  return static_cast<std::int64_t>((static_cast<double>(count) * share) + 1e-9);
}

}  // namespace

Masker::Masker(const Settings& settings, Grid grid)
    : ratio_(settings.distill.mask_ratio), update_size_(settings.train.batch_size), patches_(grid.tokens()) {
  if (config::matches_features(settings) && settings.distill.patch_weight > 0 && whole_part(patches_, ratio_[1]) > 0) {
    masked_ = whole_part(update_size_, settings.distill.mask_share);
  }
}

std::int64_t Masker::patches_of(std::uint64_t update_seed, std::int64_t number) const {
  const double within = static_cast<double>(number) + Random(Purpose::kMask, make_key(update_seed, number)).uniform();
  return whole_part(patches_, std::lerp(ratio_[0], ratio_[1], within / static_cast<double>(masked_)));
}

Masks Masker::operator()(const Batch& batch) const {
  Masks masks;
  for (std::int64_t number = 0; number < masked_; ++number) masks.in_update += patches_of(batch.update_seed, number);
  const auto places = batch.places.accessor<std::int64_t, 1>();
  for (std::int64_t row = 0; row < places.size(0); ++row) {
    const std::int64_t number = places[row] * masked_ / update_size_;
    if ((places[row] + 1) * masked_ / update_size_ == number) continue;
    std::vector<std::int64_t> patches(patches_of(batch.update_seed, number));
    const std::uint64_t key = make_key(Purpose::kMask, batch.update_seed, number);
    for (std::int64_t i = 0; i < std::ssize(patches); ++i) patches[i] = permute(i, patches_, key);
    if (!patches.empty()) masks.images.push_back({.row = row, .patches = std::move(patches)});
  }
  return masks;
}

}  // namespace keel::distill

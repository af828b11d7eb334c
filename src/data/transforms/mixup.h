// Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019): draws what an image takes from its partner, and applies it.
// Sampler pairs the samples and calls draw_mix. DeviceTransform then calls mix_batch on a GPU, or mix_line on the CPU.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "data/image.h"

namespace keel::data {

struct Mix {
  /// The partner's share of the target, 1 - lambda. In Mixup it is also its share of each pixel.
  double partner_share = 0;
  /// In CutMix, the pixels that are the partner's.
  std::optional<Box> box;

  [[nodiscard]] bool changes_line(std::int64_t y) const { return partner_share != 0 && (!box || box->covers_line(y)); }
  bool operator==(const Mix&) const = default;
};

/// The row of the same batch that a row is mixed with, and how.
struct Partner {
  std::int64_t row = 0;
  Mix mix;
};

bool has_cutmix(const AugmentSettings& augment);
/// Whether these settings ever mix.
bool mixes(const AugmentSettings& augment);

Mix draw_mix(ImageSize image, const AugmentSettings& augment, std::uint64_t key);

/// Mixes the first partners.size() of `images`, [rows, 3, height, width], in place, and returns those.
at::Tensor mix_batch(const at::Tensor& images, const std::vector<Partner>& partners);

/// Mixes `partner`, [3, width], into one line of an image whose channels lie `plane` floats apart.
void mix_line(const Mix& mix, const float* partner, std::int64_t width, float* line, std::int64_t plane);

}  // namespace keel::data

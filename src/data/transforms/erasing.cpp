#include "data/transforms/erasing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <span>

#include "core/random.h"

namespace keel::data {
namespace {

constexpr double kLeastErased = 0.02;
constexpr double kMostErased = 1.0 / 3;

std::optional<Box> draw_erased_box(ImageSize image, std::int64_t boxes, Random& random) {
  constexpr int kTries = 10;
  constexpr double kNarrowest = 0.3;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double area = random.uniform(kLeastErased, kMostErased) * static_cast<double>(image.height * image.width) /
                        static_cast<double>(boxes);
    const double aspect = std::pow(kNarrowest, random.uniform(-1, 1));
    const ImageSize size{.height = std::llrint(std::sqrt(area * aspect)),
                         .width = std::llrint(std::sqrt(area / aspect))};
    if (size.height >= image.height || size.width >= image.width) continue;
    return Box{.top = random.below(image.height - size.height + 1),
               .left = random.below(image.width - size.width + 1),
               .size = size};
  }
  return std::nullopt;
}

constexpr unsigned kNoiseBits = 12;
using NormalQuantiles = std::array<float, 1U << kNoiseBits>;

NormalQuantiles find_normal_quantiles() {
  constexpr int kHalvings = 32;
  NormalQuantiles quantiles{};
  for (std::size_t i = 0; i < quantiles.size(); ++i) {
    const double wanted = (static_cast<double>(i) + 0.5) / static_cast<double>(quantiles.size());
    double x = 0;
    for (int halving = 0; halving < kHalvings; ++halving) {
      x += std::ldexp(std::erfc(-x / std::numbers::sqrt2) / 2 < wanted ? 2 : -2, -halving);
    }
    quantiles.at(i) = static_cast<float>(x);
  }
  return quantiles;
}

/// From a table of quantiles: a logarithm and a cosine for each value would take a tenth of the loader's time.
void fill_with_noise(std::span<float> values, Random& random) {
  static const NormalQuantiles kQuantiles = find_normal_quantiles();
  constexpr std::size_t kPerDraw = 64 / kNoiseBits;
  for (std::size_t first = 0; first < values.size(); first += kPerDraw) {
    std::uint64_t bits = random.bits();
    for (float& value : values.subspan(first, std::min(kPerDraw, values.size() - first))) {
      value = kQuantiles[bits % kQuantiles.size()];
      bits >>= kNoiseBits;
    }
  }
}

}  // namespace

std::vector<Box> erased_boxes(ImageSize image, const AugmentSettings& augment, std::uint64_t seed) {
  Random random(Purpose::kErase, seed);
  std::vector<Box> boxes;
  if (!augment.enabled || !random.chance(augment.erase)) return boxes;
  for (std::int64_t i = 0; i < augment.erase_count; ++i) {
    const std::optional<Box> box = draw_erased_box(image, augment.erase_count, random);
    if (box && box->size.height > 0 && box->size.width > 0) boxes.push_back(*box);
  }
  return boxes;
}

std::vector<Erasure> draw_erasures(ImageSize image, const AugmentSettings& augment, std::uint64_t seed) {
  Random random(Purpose::kErase, make_key(seed, 1));
  std::vector<Erasure> erasures;
  for (const Box& box : erased_boxes(image, augment, seed)) {
    const std::int64_t area = box.size.height * box.size.width;
    std::vector<float> values(kChannels * area);
    if (augment.erase_mode == "pixel") fill_with_noise(values, random);
    for (std::int64_t channel = 0; augment.erase_mode == "rand" && channel < kChannels; ++channel) {
      std::fill_n(values.begin() + (channel * area), area, static_cast<float>(random.normal()));
    }
    erasures.push_back({.box = box, .values = std::move(values)});
  }
  return erasures;
}

double erased_share(const AugmentSettings& augment) {
  return augment.enabled ? augment.erase * (kLeastErased + kMostErased) / 2 : 0;
}

}  // namespace keel::data

#include "data/transforms/random_erasing.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>
#include <span>

#include "core/random.h"

namespace keel::data {
namespace {

constexpr double kLeastErased = 0.02;
constexpr double kMostErased = 1.0 / 3;

/// The box is empty if none that was tried fits the image.
Box draw_erased_box(ImageSize image, std::int64_t boxes, Random& random) {
  constexpr int kTries = 10;
  constexpr double kNarrowest = 0.3;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double area = random.uniform(kLeastErased, kMostErased) * static_cast<double>(image.height * image.width) /
                        static_cast<double>(boxes);
    const double aspect = std::pow(kNarrowest, random.uniform(-1, 1));
    const ImageSize size{.height = std::llrint(std::sqrt(area * aspect)),
                         .width = std::llrint(std::sqrt(area / aspect))};
    if (size.height >= image.height || size.width >= image.width) continue;
    return {.top = random.below(image.height - size.height + 1),
            .left = random.below(image.width - size.width + 1),
            .size = size};
  }
  return {};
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

/// Draws from a table of quantiles: a logarithm and a cosine for each value would take a tenth of the loader's time.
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

std::vector<Erasure> draw_erasures(ImageSize image, const AugmentSettings& augment, std::uint64_t seed) {
  Random boxes(Purpose::kErase, seed), noise(Purpose::kErase, make_key(seed, 1));
  if (!augment.enabled || !boxes.chance(augment.erase)) return {};
  std::vector<Erasure> erasures;
  for (std::int64_t i = 0; i < augment.erase_count; ++i) {
    const Box box = draw_erased_box(image, augment.erase_count, boxes);
    const std::int64_t area = box.size.height * box.size.width;
    if (area == 0) continue;
    std::vector<float> values(kChannels * area);
    if (augment.erase_mode == "pixel") fill_with_noise(values, noise);
    for (std::int64_t channel = 0; augment.erase_mode == "rand" && channel < kChannels; ++channel) {
      std::fill_n(values.begin() + (channel * area), area, static_cast<float>(noise.normal()));
    }
    erasures.push_back({.box = box, .values = std::move(values)});
  }
  return erasures;
}

double erased_share(const AugmentSettings& augment) {
  return augment.enabled ? augment.erase * (kLeastErased + kMostErased) / 2 : 0;
}

void erase_batch(const at::Tensor& images, const std::vector<std::vector<Erasure>>& erasures,
                 const CopyStream& stream) {
  std::int64_t count = 0;
  for (const Erasure& erasure : std::views::join(erasures)) count += std::ssize(erasure.values);
  if (count == 0) return;
  const at::Tensor host = at::empty({count}, at::dtype(at::kFloat).pinned_memory(!images.is_cpu()));
  auto* next = host.mutable_data_ptr<float>();
  for (const Erasure& erasure : std::views::join(erasures)) next = std::ranges::copy(erasure.values, next).out;
  const at::Tensor sent = stream.send(host);
  for (std::int64_t row = 0, offset = 0; row < std::ssize(erasures); ++row) {
    for (const auto& [box, values] : erasures[row]) {
      const at::Tensor part = images[row].narrow(1, box.top, box.size.height).narrow(2, box.left, box.size.width);
      part.copy_(sent.narrow(0, offset, std::ssize(values)).view(part.sizes()));
      offset += std::ssize(values);
    }
  }
}

void erase_line(const std::vector<Erasure>& erasures, std::int64_t y, float* line, std::int64_t plane) {
  for (const auto& [box, values] : erasures) {
    for (std::int64_t c = 0; box.covers_line(y) && c < kChannels; ++c) {
      std::copy_n(values.data() + (((c * box.size.height) + y - box.top) * box.size.width), box.size.width,
                  line + (c * plane) + box.left);
    }
  }
}

}  // namespace keel::data

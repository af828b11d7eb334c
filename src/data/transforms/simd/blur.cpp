// Pillow's Gaussian blur: along each axis, three boxes whose ends have a fractional weight (Gwosdek et al., 2011).
#include "data/transforms/simd/pixel_loops.h"

#include <algorithm>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/transforms/simd/blur.cpp"
#include <hwy/foreach_target.h>

#include "data/transforms/simd/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::data::HWY_NAMESPACE {
namespace {

constexpr int kPasses = 3;
constexpr int kFractionBits = 24;

struct BoxFilter {
  /// The box has the variance of one pass. Its radius is in fp32, as Pillow's is.
  explicit BoxFilter(float deviation) {
    const float variance = deviation * deviation / kPasses;
    const float whole = std::floor((std::sqrt((12 * variance) + 1) - 1) / 2);
    const float part =
        ((2 * whole) + 1) * ((whole * (whole + 1)) - (3 * variance)) / (6 * (variance - ((whole + 1) * (whole + 1))));
    const float radius = whole + part;
    reach = static_cast<std::int64_t>(radius) + 1;
    inner = static_cast<std::uint32_t>((1U << kFractionBits) / ((2 * radius) + 1));
    outer = ((1U << kFractionBits) - (static_cast<std::uint32_t>((2 * reach) - 1) * inner)) / 2;
  }

  /// The values this far from the centre have the weight `outer`, and those between them `inner`.
  std::int64_t reach;
  std::uint32_t inner, outer;
};

/// Filters `bytes` values, whose neighbours lie `step` apart. It reads and writes whole vectors.
void filter_box(const BoxFilter box, const std::uint8_t* from, std::int64_t step, std::uint8_t* to,
                std::int64_t bytes) {
  const hn::RebindToUnsigned<Shorts> shorts;
  const hn::RebindToUnsigned<Ints> words;
  const hn::Half<Bytes> half;
  const auto low_half = hn::Set(words, 0xffff), one_half = hn::Set(words, 1U << (kFractionBits - 1));
  const auto inner = hn::Set(words, box.inner), outer = hn::Set(words, box.outer);
  for (std::int64_t at = 0; at < bytes; at += kVectorBytes / 2) {
    const auto values = [&](std::int64_t i)
                            HWY_ATTR { return hn::PromoteTo(shorts, hn::LoadU(half, from + at + (i * step))); };
    auto sum = values(0);
    for (std::int64_t i = 1; i < box.reach; ++i) sum = hn::Add(sum, hn::Add(values(-i), values(i)));
    const auto middle = hn::BitCast(words, sum);
    const auto ends = hn::BitCast(words, hn::Add(values(-box.reach), values(box.reach)));
    const auto weighted = [&](auto between, auto around) HWY_ATTR {
      return hn::ShiftRight<kFractionBits>(hn::Add(hn::Add(hn::Mul(between, inner), hn::Mul(around, outer)), one_half));
    };
    const auto even = weighted(hn::And(middle, low_half), hn::And(ends, low_half));
    const auto odd = weighted(hn::ShiftRight<16>(middle), hn::ShiftRight<16>(ends));
    hn::StoreU(hn::DemoteTo(half, hn::BitCast(Shorts(), hn::Or(even, hn::ShiftLeft<16>(odd)))), half, to + at);
  }
}

/// Repeats the first and the last of `count` items, of `size` bytes each, `reach` times outwards.
HWY_INLINE void repeat_edges(std::uint8_t* first, std::int64_t count, std::int64_t size, std::int64_t reach) {
  std::uint8_t* last = first + ((count - 1) * size);
  for (std::int64_t i = 1; i <= reach; ++i) {
    std::copy_n(first, size, first - (i * size));
    std::copy_n(last, size, last + (i * size));
  }
}

// The rows lie in one array, each between its margins, so that a pass along either axis is a single loop.
void blur_image(Image& image, float deviation) {
  const BoxFilter box(deviation);
  const auto [height, width] = image.size;
  const std::int64_t margin = box.reach * kChannels, bytes = width * kChannels, stride = bytes + (2 * margin);
  const std::int64_t size = ((height + (2 * box.reach)) * stride) + kVectorBytes;
  std::vector<std::uint8_t> both(2 * size);
  std::uint8_t *from = both.data() + (box.reach * stride), *to = from + size;
  for (std::int64_t y = 0; y < height; ++y) std::copy_n(image.at(y), bytes, from + (y * stride) + margin);
  for (int pass = 0; pass < kPasses; ++pass, std::swap(from, to)) {
    for (std::int64_t y = 0; y < height; ++y) repeat_edges(from + (y * stride) + margin, width, kChannels, box.reach);
    filter_box(box, from, kChannels, to, height * stride);
  }
  for (int pass = 0; pass < kPasses; ++pass, std::swap(from, to)) {
    repeat_edges(from, height, stride, box.reach);
    filter_box(box, from, stride, to, height * stride);
  }
  for (std::int64_t y = 0; y < height; ++y) std::copy_n(from + (y * stride) + margin, bytes, image.at(y));
}

}  // namespace
}  // namespace keel::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::data {

HWY_EXPORT(blur_image);

Image blurred(Image image, float deviation) {
  HWY_DYNAMIC_DISPATCH(blur_image)(image, deviation);
  return image;
}

}  // namespace keel::data
#endif

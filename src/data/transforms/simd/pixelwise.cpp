// The plain loops are vectorised by the compiler, once for each of Highway's targets.
#include "data/transforms/simd/pixelwise.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/transforms/simd/pixelwise.cpp"
#include <hwy/foreach_target.h>

#include "data/transforms/simd/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::data::HWY_NAMESPACE {
namespace {

void mirror_row(const std::uint8_t* from, std::uint8_t* to, std::int64_t width) {
  constexpr std::int64_t kInBlock = kBlockBytes / kChannels;
  const hn::Full128<std::uint8_t> block;
  const auto order = hn::Dup128VecFromValues(block, 13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0);
  const std::uint8_t* end = from + (width * kChannels);
  std::int64_t x = 0;
  for (; x + kInBlock < width; x += kInBlock) {
    const auto pixels = hn::LoadU(block, end - (x * kChannels) - kBlockBytes);
    hn::StoreU(hn::TableLookupBytes(pixels, order), block, to + (x * kChannels));
  }
  for (; x < width; ++x) std::copy_n(end - ((x + 1) * kChannels), kChannels, to + (x * kChannels));
}

void mirror_rows(const Image& image, Image& out) {
  for (std::int64_t y = 0; y < image.size.height; ++y) mirror_row(image.at(y), out.at(y), image.size.width);
}

void grey_pixels(const std::uint8_t* HWY_RESTRICT from, std::uint8_t* HWY_RESTRICT to, std::int64_t count) {
  for (std::int64_t i = 0; i < count * kChannels; i += kChannels) {
    const int grey = ((from[i] * 19595) + (from[i + 1] * 38470) + (from[i + 2] * 7471) + 32768) >> 16;
    to[i] = to[i + 1] = to[i + 2] = static_cast<std::uint8_t>(grey);
  }
}

void smooth_row(const std::uint8_t* HWY_RESTRICT from, std::uint8_t* HWY_RESTRICT to, std::int64_t stride) {
  constexpr std::uint16_t kTotal = 13;
  const auto column = [&](std::int64_t i) { return from[i - stride] + from[i] + from[i + stride]; };
  for (std::int64_t i = kChannels; i < stride - kChannels; ++i) {
    const std::uint16_t sum = column(i - kChannels) + column(i) + column(i + kChannels) + (4 * from[i]) + (kTotal / 2);
    to[i] = static_cast<std::uint8_t>(sum / kTotal);
  }
}

void smooth_rows(const Image& image, Image& out) {
  for (std::int64_t y = 1; y < image.size.height - 1; ++y) {
    smooth_row(image.at(y), out.at(y), image.size.width * kChannels);
  }
}

void blend_values(const std::uint8_t* HWY_RESTRICT base, float factor, std::uint8_t* HWY_RESTRICT values,
                  std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const auto blended =
        static_cast<int>(static_cast<float>(base[i]) + (factor * static_cast<float>(values[i] - base[i])));
    values[i] = static_cast<std::uint8_t>(std::clamp(blended, 0, 255));
  }
}

}  // namespace
}  // namespace keel::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::data {

HWY_EXPORT(mirror_rows);
HWY_EXPORT(grey_pixels);
HWY_EXPORT(smooth_rows);
HWY_EXPORT(blend_values);

Image mirrored(const Image& image) {
  Image out(image.size);
  HWY_DYNAMIC_DISPATCH(mirror_rows)(image, out);
  return out;
}

Image greyed(const Image& image) {
  Image out(image.size);
  HWY_DYNAMIC_DISPATCH(grey_pixels)(image.at(0), out.at(0), image.size.height * image.size.width);
  return out;
}

Image smoothed(const Image& image) {
  Image out = image;
  HWY_DYNAMIC_DISPATCH(smooth_rows)(image, out);
  return out;
}

void blend_from(const Image& base, float factor, Image& image) {
  HWY_DYNAMIC_DISPATCH(blend_values)(base.at(0), factor, image.at(0), std::ssize(image.pixels));
}

}  // namespace keel::data
#endif

// The plain loops are vectorised by the compiler, once for each of Highway's targets.
#include "data/transforms/simd/pixel_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/transforms/simd/pixelwise.cpp"
#include <hwy/foreach_target.h>

#include "data/transforms/simd/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::data::HWY_NAMESPACE {
namespace {

Image mirror_image(const Image& image) {
  constexpr std::int64_t kInBlock = kBlockBytes / kChannels;
  const hn::Full128<std::uint8_t> block;
  const auto order = hn::Dup128VecFromValues(block, 13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0);
  const auto [height, width] = image.size;
  Image out(image.size);
  for (std::int64_t y = 0; y < height; ++y) {
    const std::uint8_t* const end = image.at(y, width);
    std::uint8_t* const to = out.at(y);
    std::int64_t x = 0;
    for (; x + kInBlock < width; x += kInBlock) {
      const auto pixels = hn::LoadU(block, end - (x * kChannels) - kBlockBytes);
      hn::StoreU(hn::TableLookupBytes(pixels, order), block, to + (x * kChannels));
    }
    for (; x < width; ++x) std::copy_n(end - ((x + 1) * kChannels), kChannels, to + (x * kChannels));
  }
  return out;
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

void blend_values(const std::uint8_t* HWY_RESTRICT base, float factor, std::uint8_t* HWY_RESTRICT values,
                  std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const auto blended =
        static_cast<int>(static_cast<float>(base[i]) + (factor * static_cast<float>(values[i] - base[i])));
    values[i] = static_cast<std::uint8_t>(std::clamp(blended, 0, 255));
  }
}

/// Returns where it stopped, which is less than a vector before `width`.
template <class Floats>
HWY_INLINE std::int64_t normalise_from(std::int64_t x, Floats floats, const std::uint8_t* pixels, std::int64_t width,
                                       const Normalisation by, float* out, std::int64_t plane) {
  const hn::Rebind<std::uint8_t, Floats> bytes;
  const hn::Rebind<std::int32_t, Floats> integers;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(floats));
  for (; x + lanes <= width; x += lanes) {
    hn::Vec<decltype(bytes)> colours[3];
    hn::LoadInterleaved3(bytes, pixels + (3 * x), colours[0], colours[1], colours[2]);
    HWY_UNROLL(3)
    for (std::int64_t c = 0; c < 3; ++c) {
      const auto centred =
          hn::Sub(hn::ConvertTo(floats, hn::PromoteTo(integers, colours[c])), hn::Set(floats, by.mean[c]));
      hn::StoreU(hn::Div(centred, hn::Set(floats, by.deviation[c])), floats, out + (c * plane) + x);
    }
  }
  return x;
}

void normalise_pixels(const std::uint8_t* pixels, std::int64_t width, const Normalisation& by, float* out,
                      std::int64_t plane) {
  const std::int64_t done = normalise_from(0, hn::ScalableTag<float>(), pixels, width, by, out, plane);
  normalise_from(done, hn::CappedTag<float, 1>(), pixels, width, by, out, plane);
}

void blend_floats(float* own, const float* other, std::int64_t width, float share) {
  const hn::ScalableTag<float> floats;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(floats));
  const auto blend = [&](auto a, auto b) HWY_ATTR { return hn::MulAdd(hn::Set(floats, share), hn::Sub(b, a), a); };
  std::int64_t x = 0;
  for (; x + lanes <= width; x += lanes) {
    hn::StoreU(blend(hn::LoadU(floats, own + x), hn::LoadU(floats, other + x)), floats, own + x);
  }
  const std::size_t rest = width - x;
  hn::StoreN(blend(hn::LoadN(floats, own + x, rest), hn::LoadN(floats, other + x, rest)), floats, own + x, rest);
}

}  // namespace
}  // namespace keel::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::data {

HWY_EXPORT(mirror_image);
HWY_EXPORT(grey_pixels);
HWY_EXPORT(smooth_row);
HWY_EXPORT(blend_values);
HWY_EXPORT(normalise_pixels);
HWY_EXPORT(blend_floats);

Image mirrored(const Image& image) { return HWY_DYNAMIC_DISPATCH(mirror_image)(image); }

Image greyed(const Image& image) {
  Image out(image.size);
  HWY_DYNAMIC_DISPATCH(grey_pixels)(image.at(0), out.at(0), image.size.height * image.size.width);
  return out;
}

Image smoothed(const Image& image) {
  Image out = image;
  const auto smooth = HWY_DYNAMIC_POINTER(smooth_row);
  for (std::int64_t y = 1; y < image.size.height - 1; ++y) smooth(image.at(y), out.at(y), image.size.width * kChannels);
  return out;
}

void blend_from(const Image& base, float factor, Image& image) {
  HWY_DYNAMIC_DISPATCH(blend_values)(base.at(0), factor, image.at(0), std::ssize(image.pixels));
}

void normalise_row(const std::uint8_t* pixels, std::int64_t width, const Normalisation& by, float* out,
                   std::int64_t plane) {
  HWY_DYNAMIC_DISPATCH(normalise_pixels)(pixels, width, by, out, plane);
}

void blend_row(float* own, const float* other, std::int64_t width, float share) {
  HWY_DYNAMIC_DISPATCH(blend_floats)(own, other, width, share);
}

}  // namespace keel::data
#endif

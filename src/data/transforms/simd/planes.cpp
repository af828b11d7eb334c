#include "data/transforms/simd/planes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/transforms/simd/planes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace keel::data::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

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

HWY_EXPORT(normalise_pixels);
HWY_EXPORT(blend_floats);

void normalise_row(const std::uint8_t* pixels, std::int64_t width, const Normalisation& by, float* out,
                   std::int64_t plane) {
  HWY_DYNAMIC_DISPATCH(normalise_pixels)(pixels, width, by, out, plane);
}

void blend_row(float* own, const float* other, std::int64_t width, float share) {
  HWY_DYNAMIC_DISPATCH(blend_floats)(own, other, width, share);
}

}  // namespace keel::data
#endif

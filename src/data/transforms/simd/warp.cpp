#include "data/transforms/simd/pixel_loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/transforms/simd/warp.cpp"
#include <hwy/foreach_target.h>

#include "data/transforms/simd/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::data::HWY_NAMESPACE {
namespace {

/// The bits after the point: of a position, of the part of it that picks weights, of those, and of a row's sum.
constexpr int kPositionBits = 32;
constexpr int kPhaseBits = 11;
constexpr int kUnitBits = 14;
constexpr int kRowBits = 6;

constexpr std::int64_t kPhases = 1 << kPhaseBits;
/// How far the cubic reads beyond the image.
constexpr std::int64_t kBorder = 2;

/// By phase, the weights of the four pixels around a position, or of two. One more entry lets the last be read as a
/// block.
using PhaseWeights = std::array<std::array<std::int16_t, 4>, kPhases + 1>;

/// Each set sums to exactly one, so that a flat area keeps its value.
constexpr PhaseWeights phase_weights(Filter filter) {
  constexpr int kOne = 1 << kUnitBits;
  const auto fixed = [](double weight) {
    return static_cast<std::int16_t>((weight * kOne) + (weight < 0 ? -0.5 : 0.5));
  };
  PhaseWeights table{};
  for (std::int64_t phase = 0; phase < kPhases; ++phase) {
    const double t = static_cast<double>(phase) / kPhases;
    auto& weights = table[phase];
    if (filter == Filter::kBilinear) {
      weights = {fixed(1 - t), fixed(t), 0, 0};
    } else {
      weights = {fixed(-t * (1 - t) * (1 - t)), 0, fixed(t * (1 + t - (t * t))), fixed(-t * t * (1 - t))};
      weights[1] = static_cast<std::int16_t>(kOne - weights[0] - weights[2] - weights[3]);
    }
  }
  return table;
}

template <Filter kFilter>
constexpr PhaseWeights kPhaseWeights = phase_weights(kFilter);

/// With its edges repeated, and a last row that lets any pixel be read as a block.
Image with_border(const Image& image) {
  const auto [height, width] = image.size;
  Image out({.height = height + (2 * kBorder) + 1, .width = width + (2 * kBorder)});
  for (std::int64_t y = 0; y < height + (2 * kBorder); ++y) {
    const std::int64_t from = std::clamp<std::int64_t>(y - kBorder, 0, height - 1);
    std::copy_n(image.at(from), width * kChannels, out.at(y, kBorder));
    for (std::int64_t i = 0; i < kBorder; ++i) {
      std::copy_n(image.at(from), kChannels, out.at(y, i));
      std::copy_n(image.at(from, width - 1), kChannels, out.at(y, kBorder + width + i));
    }
  }
  return out;
}

/// For each pixel of a run: the first pixel that it reads, and its weights.
struct Samples {
  std::vector<const std::uint8_t*> corners, across, down;
};

template <int kPair>
HWY_INLINE hn::Vec<Shorts> weight_pair(hn::Vec<Bytes> weights) {
  return hn::BitCast(Shorts(), hn::Broadcast<kPair>(hn::BitCast(Ints(), weights)));
}

template <Filter kAcross>
HWY_INLINE hn::Vec<Ints> sample_row(hn::Vec<Bytes> pixels, hn::Vec<Bytes> weights) {
  const auto sum = hn::WidenMulPairwiseAdd(Ints(), pixel_pair<0>(pixels), weight_pair<0>(weights));
  if constexpr (kAcross == Filter::kBilinear) return sum;
  return hn::Add(sum, hn::WidenMulPairwiseAdd(Ints(), pixel_pair<1>(pixels), weight_pair<1>(weights)));
}

/// The weighted sum of rows 2 * kPair and the next.
template <Filter kAcross, int kPair>
HWY_INLINE hn::Vec<Ints> sample_rows(const std::uint8_t* const* corners, std::int64_t stride, hn::Vec<Bytes> across,
                                     hn::Vec<Bytes> down) {
  constexpr int kDropped = kUnitBits - kRowBits;
  const std::int64_t offset = stride * 2 * kPair;
  const auto first = hn::ShiftRight<kDropped>(sample_row<kAcross>(load_blocks(corners, offset), across));
  const auto second = hn::ShiftLeft<16 - kDropped>(sample_row<kAcross>(load_blocks(corners, offset + stride), across));
  const auto both = hn::OddEven(hn::BitCast(Shorts(), second), hn::BitCast(Shorts(), first));
  return hn::WidenMulPairwiseAdd(Ints(), both, weight_pair<kPair>(down));
}

/// A pixel in each block. Writes up to a block beyond the last pixel.
template <Filter kAcross, Filter kDown>
void sample_run(const Samples& samples, std::int64_t count, std::int64_t stride, std::uint8_t* out) {
  const hn::Rebind<std::uint8_t, Ints> narrow;
  const hn::Full128<std::uint8_t> block;
  const std::uint8_t* const* corners = samples.corners.data();
  const std::uint8_t* const* across = samples.across.data();
  const std::uint8_t* const* down = samples.down.data();
  for (std::int64_t i = 0; i < count; i += kBlocks) {
    const auto x_weights = load_blocks(across + i, 0), y_weights = load_blocks(down + i, 0);
    auto sum = sample_rows<kAcross, 0>(corners + i, stride, x_weights, y_weights);
    if constexpr (kDown == Filter::kBicubic) {
      sum = hn::Add(sum, sample_rows<kAcross, 1>(corners + i, stride, x_weights, y_weights));
    }
    const auto pixels = hn::DemoteTo(narrow, hn::ShiftRight<kUnitBits + kRowBits>(sum));
    hn::StoreU(without_fourth_bytes(hn::ResizeBitCast(block, pixels)), block, out + (i * kChannels));
  }
}

template <Filter kFilter>
HWY_INLINE const std::uint8_t* weights_at(std::int64_t position) {
  const std::int64_t phase = (position >> (kPositionBits - kPhaseBits)) & (kPhases - 1);
  return reinterpret_cast<const std::uint8_t*>(kPhaseWeights<kFilter>.data() + phase);
}

std::int64_t to_fixed(double position) { return std::llround(std::ldexp(position, kPositionBits)); }

/// The position in the bordered image whose whole part is the first pixel read, and whose next bits are the phase.
std::int64_t first_tap(double position, Filter filter) {
  return to_fixed(position - 0.5 + kBorder - (filter == Filter::kBicubic ? 1 : 0) + (0.5 / kPhases));
}

template <Filter kAcross, Filter kDown>
Image warp_with(const Image& image, const Affine& map, Colour fill) {
  const std::int64_t height = image.size.height, width = image.size.width;
  const Image source = with_border(image);
  const std::uint8_t* origin = source.at(0);
  const std::int64_t stride = source.size.width * kChannels;
  const std::int64_t x_step = to_fixed(map.xx), y_step = to_fixed(map.yx);
  // What is left over beyond a run stays safe to read.
  Samples samples{.corners = std::vector(width + kBlocks, origin),
                  .across = std::vector(width + kBlocks, weights_at<kAcross>(0)),
                  .down = std::vector(width + kBlocks, weights_at<kDown>(0))};
  std::vector<std::uint8_t> run((width * kChannels) + kBlockBytes);

  Image out(image.size);
  for (std::int64_t y = 0; y < height; ++y) {
    const double row = static_cast<double>(y) + 0.5;
    const auto x_of = [&](std::int64_t x) {
      return (map.xx * (static_cast<double>(x) + 0.5)) + (map.xy * row) + map.x0;
    };
    const auto y_of = [&](std::int64_t x) {
      return (map.yx * (static_cast<double>(x) + 0.5)) + (map.yy * row) + map.y0;
    };
    const auto is_inside = [&](std::int64_t x) {
      return x_of(x) >= 0 && x_of(x) < static_cast<double>(width) && y_of(x) >= 0 &&
             y_of(x) < static_cast<double>(height);
    };
    // A straight line meets the image in one run.
    std::uint8_t* line = out.at(y);
    std::int64_t begin = 0, end = width;
    while (begin < end && !is_inside(begin)) std::copy_n(fill.data(), kChannels, line + (kChannels * begin++));
    while (begin < end && !is_inside(end - 1)) std::copy_n(fill.data(), kChannels, line + (kChannels * --end));
    if (begin == end) continue;

    std::int64_t from_x = first_tap(x_of(begin), kAcross), from_y = first_tap(y_of(begin), kDown);
    for (std::int64_t i = 0; i < end - begin; ++i, from_x += x_step, from_y += y_step) {
      samples.corners[i] = origin + ((from_y >> kPositionBits) * stride) + ((from_x >> kPositionBits) * kChannels);
      samples.across[i] = weights_at<kAcross>(from_x);
      samples.down[i] = weights_at<kDown>(from_y);
    }
    sample_run<kAcross, kDown>(samples, end - begin, stride, run.data());
    std::copy_n(run.data(), (end - begin) * kChannels, line + (begin * kChannels));
  }
  return out;
}

// Along an axis that the map leaves alone, both filters pick one pixel, and the linear one reads fewer.
Image warp_image(const Image& image, const Affine& map, Filter filter, Colour fill) {
  using enum Filter;
  if (filter == kBilinear) return warp_with<kBilinear, kBilinear>(image, map, fill);
  if (map.xx == 1 && map.xy == 0 && map.x0 == 0) return warp_with<kBilinear, kBicubic>(image, map, fill);
  if (map.yx == 0 && map.yy == 1 && map.y0 == 0) return warp_with<kBicubic, kBilinear>(image, map, fill);
  return warp_with<kBicubic, kBicubic>(image, map, fill);
}

}  // namespace
}  // namespace keel::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::data {

HWY_EXPORT(warp_image);

Image warp(const Image& image, const Affine& map, Filter filter, Colour fill) {
  return HWY_DYNAMIC_DISPATCH(warp_image)(image, map, filter, fill);
}

}  // namespace keel::data
#endif

#include "data/transforms/simd/pixel_loops.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/transforms/simd/convolve.cpp"
#include <hwy/foreach_target.h>

#include "data/transforms/simd/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::data::HWY_NAMESPACE {
namespace {

/// The pixels that are taken from a block, or put into one.
constexpr std::int64_t kQuad = 4;
constexpr std::int64_t kQuadBytes = kQuad * kChannels;
constexpr std::int64_t kShorts = kVectorBytes / 2;

struct WeightedSum {
  hn::Vec<Ints> high;
  hn::Vec<Ints> low;
};

HWY_INLINE WeightedSum one_half() { return {.high = hn::Zero(Ints()), .low = hn::Set(Ints(), 1 << (kWeightBits - 1))}; }

HWY_INLINE void add_pairs(WeightedSum& sum, hn::Vec<Shorts> pairs, const WeightPair& weights) {
  const auto high = hn::BitCast(Shorts(), hn::Set(Ints(), std::bit_cast<std::int32_t>(weights.high)));
  const auto low = hn::BitCast(Shorts(), hn::Set(Ints(), std::bit_cast<std::int32_t>(weights.low)));
  sum.high = hn::Add(sum.high, hn::WidenMulPairwiseAdd(Ints(), pairs, high));
  sum.low = hn::Add(sum.low, hn::WidenMulPairwiseAdd(Ints(), pairs, low));
}

HWY_INLINE hn::Vec<Ints> whole_part(const WeightedSum& sum) {
  return hn::ShiftRight<kWeightBits>(hn::Add(hn::ShiftLeft<WeightPair::kLowBits>(sum.high), sum.low));
}

HWY_INLINE void store_pairs(hn::Vec<Bytes> quads, std::int16_t* pairs) {
  hn::Store(pixel_pair<0>(quads), Shorts(), pairs);
  hn::Store(pixel_pair<1>(quads), Shorts(), pairs + kShorts);
}

/// Makes a vector of each pair of columns, with a row of the image in each block.
void spread_rows(const Image& image, std::int64_t first, std::int16_t* pairs) {
  std::array<const std::uint8_t*, kBlocks> rows{};
  for (std::int64_t i = 0; i < kBlocks; ++i) {
    rows[i] = image.at(std::min(first + i, image.size.height - 1));
  }
  const std::int64_t bytes = image.size.width * kChannels;
  const std::int64_t readable = image.at(image.size.height) - rows.back();
  std::int64_t at = 0;
  for (; at < bytes && at + kBlockBytes <= readable; at += kQuadBytes, pairs += 2 * kShorts) {
    store_pairs(load_blocks(rows.data(), at), pairs);
  }
  for (; at < bytes; at += kQuadBytes, pairs += 2 * kShorts) {
    std::array<std::uint8_t, kVectorBytes> ends{};
    for (std::int64_t i = 0; i < kBlocks; ++i) {
      std::copy_n(rows[i] + at, std::min(kQuadBytes, bytes - at), &ends[i * kBlockBytes]);
    }
    store_pairs(hn::LoadU(Bytes(), ends.data()), pairs);
  }
}

/// Writes kBlocks rows, and up to a block beyond the end of each.
void filter_across(const std::int16_t* pairs, const Taps& taps, std::uint8_t* out, std::int64_t stride) {
  const std::int64_t width = std::ssize(taps.begins);
  const std::int64_t count = taps.pairs;
  const std::int64_t* begins = taps.begins.data();
  const WeightPair* all_weights = taps.weights.data();
  for (std::int64_t x = 0; x < width; x += kQuad, out += kQuadBytes) {
    std::array<const std::int16_t*, kQuad> inputs{};
    std::array<const WeightPair*, kQuad> weights{};
    for (std::int64_t i = 0; i < kQuad; ++i) {
      const std::int64_t column = std::min(x + i, width - 1);
      inputs[i] = pairs + (begins[column] * (kShorts / 2));
      weights[i] = all_weights + (column * count);
    }
    WeightedSum a = one_half(), b = a, c = a, d = a;
    for (std::int64_t k = 0; k < count; ++k) {
      add_pairs(a, hn::Load(Shorts(), inputs[0] + (k * kShorts)), weights[0][k]);
      add_pairs(b, hn::Load(Shorts(), inputs[1] + (k * kShorts)), weights[1][k]);
      add_pairs(c, hn::Load(Shorts(), inputs[2] + (k * kShorts)), weights[2][k]);
      add_pairs(d, hn::Load(Shorts(), inputs[3] + (k * kShorts)), weights[3][k]);
    }
    const auto quads = pack_blocks(whole_part(a), whole_part(b), whole_part(c), whole_part(d));
    store_blocks(without_fourth_bytes(quads), out, stride);
  }
}

/// One row of `bytes`, from the 2 * `pairs` rows at `rows`, which can be read in whole vectors.
void filter_down(const std::uint8_t* rows, std::int64_t stride, const WeightPair* weights, std::int64_t pairs,
                 std::uint8_t* out, std::int64_t bytes) {
  const Bytes tag;
  const auto zero = hn::Zero(tag);
  for (std::int64_t at = 0; at < bytes; at += kVectorBytes) {
    WeightedSum a = one_half(), b = a, c = a, d = a;
    const std::uint8_t* from = rows + at;
    for (std::int64_t k = 0; k < pairs; ++k, from += 2 * stride) {
      const auto first = hn::Load(tag, from), second = hn::Load(tag, from + stride);
      const auto lower = hn::InterleaveLower(tag, first, second), upper = hn::InterleaveUpper(tag, first, second);
      add_pairs(a, hn::BitCast(Shorts(), hn::InterleaveLower(tag, lower, zero)), weights[k]);
      add_pairs(b, hn::BitCast(Shorts(), hn::InterleaveUpper(tag, lower, zero)), weights[k]);
      add_pairs(c, hn::BitCast(Shorts(), hn::InterleaveLower(tag, upper, zero)), weights[k]);
      add_pairs(d, hn::BitCast(Shorts(), hn::InterleaveUpper(tag, upper, zero)), weights[k]);
    }
    const auto values = pack_blocks(whole_part(a), whole_part(b), whole_part(c), whole_part(d));
    if (at + kVectorBytes <= bytes) {
      hn::StoreU(values, tag, out + at);
    } else {
      hn::StoreN(values, tag, out + at, bytes - at);
    }
  }
}

template <class T>
hwy::AlignedFreeUniquePtr<T[]> zeroed(std::int64_t count) {
  auto values = hwy::AllocateAligned<T>(count);
  if (!values) throw std::bad_alloc();
  std::fill_n(values.get(), count, 0);
  return values;
}

Image convolve_image(const Image& image, const Taps& across, const Taps& down) {
  Image out({.height = std::ssize(down.begins), .width = std::ssize(across.begins)});
  const std::int64_t bytes = out.size.width * kChannels;
  const std::int64_t stride = (bytes + kBlockBytes + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
  const auto pairs = zeroed<std::int16_t>(((image.size.width / 2) + across.pairs + 2) * kShorts);
  const auto narrow = zeroed<std::uint8_t>((image.size.height + kBlocks + (2 * down.pairs)) * stride);
  std::int64_t done = 0;
  for (std::int64_t y = 0; y < out.size.height; ++y) {
    // Each row is filtered across just before its first use, so that it is still in the cache.
    for (; done < std::min(down.begins[y] + (2 * down.pairs), image.size.height); done += kBlocks) {
      spread_rows(image, done, pairs.get());
      filter_across(pairs.get(), across, &narrow[done * stride], stride);
    }
    filter_down(&narrow[down.begins[y] * stride], stride, &down.weights[y * down.pairs], down.pairs, out.at(y), bytes);
  }
  return out;
}

}  // namespace
}  // namespace keel::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::data {

HWY_EXPORT(convolve_image);

Image convolve(const Image& image, const Taps& across, const Taps& down) {
  return HWY_DYNAMIC_DISPATCH(convolve_image)(image, across, down);
}

}  // namespace keel::data
#endif

// Vectors as rows of 16-byte blocks, within which bytes can be shuffled cheaply on every instruction set.
// Highway includes this once per target, so the guard toggles.
#if defined(KEEL_DATA_SIMD_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_DATA_SIMD_BLOCKS_INL_H
#undef KEEL_DATA_SIMD_BLOCKS_INL_H
#else
#define KEEL_DATA_SIMD_BLOCKS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace keel::data::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Bytes = hn::ScalableTag<std::uint8_t>;
using Shorts = hn::ScalableTag<std::int16_t>;
using Ints = hn::ScalableTag<std::int32_t>;

inline constexpr std::int64_t kBlockBytes = 16;
inline constexpr std::int64_t kVectorBytes = hn::MaxLanes(Bytes());
inline constexpr std::int64_t kBlocks = kVectorBytes / kBlockBytes;

/// Block i comes from `places[i] + offset`.
template <class D = Bytes>
HWY_INLINE hn::Vec<D> load_blocks(const std::uint8_t* const* places, std::int64_t offset) {
  if constexpr (D().MaxBytes() == kBlockBytes) {
    return hn::LoadU(D(), places[0] + offset);
  } else {
    using Half = hn::Half<D>;
    const auto upper = load_blocks<Half>(places + (Half().MaxBytes() / kBlockBytes), offset);
    return hn::Combine(D(), upper, load_blocks<Half>(places, offset));
  }
}

/// Block i goes to `to + i * stride`.
template <class D = Bytes>
HWY_INLINE void store_blocks(hn::Vec<D> blocks, std::uint8_t* to, std::int64_t stride) {
  if constexpr (D().MaxBytes() == kBlockBytes) {
    hn::StoreU(blocks, D(), to);
  } else {
    using Half = hn::Half<D>;
    constexpr std::int64_t kInHalf = Half().MaxBytes() / kBlockBytes;
    store_blocks<Half>(hn::LowerHalf(Half(), blocks), to, stride);
    store_blocks<Half>(hn::UpperHalf(Half(), blocks), to + (kInHalf * stride), stride);
  }
}

/// Of the RGB pixels in each block, numbers 2 * kPair and the next, as the shorts r r' g g' b b' 0 0.
template <int kPair>
HWY_INLINE hn::Vec<Shorts> pixel_pair(hn::Vec<Bytes> pixels) {
  constexpr std::uint8_t kAt = 6 * kPair;
  constexpr std::uint8_t kZero = 0x80;
  const auto order = hn::Dup128VecFromValues(Bytes(), kAt, kZero, kAt + 3, kZero, kAt + 1, kZero, kAt + 4, kZero,
                                             kAt + 2, kZero, kAt + 5, kZero, kZero, kZero, kZero, kZero);
  return hn::BitCast(Shorts(), hn::TableLookupBytesOr0(pixels, order));
}

/// Clipped to bytes. Each block gets the four numbers of a's block, then b's, c's and d's.
HWY_INLINE hn::Vec<Bytes> pack_blocks(hn::Vec<Ints> a, hn::Vec<Ints> b, hn::Vec<Ints> c, hn::Vec<Ints> d) {
  return hn::ReorderDemote2To(Bytes(), hn::ReorderDemote2To(Shorts(), a, b), hn::ReorderDemote2To(Shorts(), c, d));
}

/// Closes up the four pixels of four bytes in each block into its first 12 bytes.
template <class V>
HWY_INLINE V without_fourth_bytes(V pixels) {
  return hn::TableLookupBytes(
      pixels, hn::Dup128VecFromValues(hn::DFromV<V>(), 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
}

}  // namespace keel::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

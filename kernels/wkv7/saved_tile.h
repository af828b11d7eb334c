// The form in which WKV7 saves its state. Backward needs S a, which is far smaller than S where tokens are alike, so
// bf16's 8 bits are too few. In the same 16 bytes, a lane's eight entries have 15 bits each and share one exponent.
#pragma once

#include "kernels/cuda/tiles.h"

namespace keel::kernels::KEEL_GPU::wkv7 {

/// Each word has two entries and, above them, two bits of the exponent. A NaN or an infinity spoils all eight entries.
struct SavedTile {
  static __device__ __forceinline__ SavedTile of(const Tile& a) {
    std::uint32_t largest = kLeastExponent << kFractionBits;
#pragma unroll
    for (const float entry : a.at) {
      const std::uint32_t size = same_bits<std::uint32_t>(entry) & 0x7fffffffU;
      largest = size > largest ? size : largest;
    }
    // Every entry is below 2^(exponent - 126), which becomes kLargest.
    const std::uint32_t exponent = largest >> kFractionBits;
    const auto scale =
        same_bits<float>(same_bits<std::uint32_t>(float{kLargest}) + ((126 - exponent) << kFractionBits));
    const auto entry = [&](int e) { return same_bits<std::uint32_t>((a.at[e] * scale) + kZero) & kMask; };
    const auto word = [&](int e) { return entry(e) | (entry(e + 1) << kBits) | (exponent >> e << (2 * kBits)); };
    return {{word(0), word(2), word(4), word(6)}};
  }

  [[nodiscard]] __device__ __forceinline__ Tile restored() const {
    const auto word = [&](int e) { return e < 4 ? (e < 2 ? words.x : words.y) : (e < 6 ? words.z : words.w); };
    const auto part = [&](int e) { return word(e) >> (2 * kBits) << e; };
    const float step = same_bits<float>((part(0) | part(2) | part(4) | part(6)) << kFractionBits) * (2 / kLargest);
    return Tile::of([&](int e) {
      const std::uint32_t entry = (word(e) >> (e % 2 * kBits)) & kMask;
      return (same_bits<float>(entry | (same_bits<std::uint32_t>(float{kZero}) & ~kMask)) - kZero) * step;
    });
  }

  static constexpr unsigned kBits = 15, kMask = (1U << kBits) - 1, kFractionBits = 23;
  static constexpr float kLargest = 0x1p14F - 1;
  /// From 2^23 on, floats are whole numbers. So adding this rounds an entry, and leaves it plus 2^14 in the last bits.
  static constexpr float kZero = 0x1p23F + 0x1p14F;
  /// Keeps the scale finite, and the step normal.
  static constexpr unsigned kLeastExponent = 16;

  uint4 words;
};

}  // namespace keel::kernels::KEEL_GPU::wkv7

// Counter-based random numbers: every draw is a pure function of a key, so a run needs no generator state.
#pragma once

#include <cstdint>
#include <string_view>

namespace keel {

/// SplitMix64's output function (Steele, Lea and Flood, 2014): a bijection that spreads each bit over all bits.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31U);
}

/// A key that depends on all the parts, and on their order.
template <class... Parts>
constexpr std::uint64_t make_key(Parts... parts) {
  std::uint64_t key = 0;
  ((key = scramble(key ^ static_cast<std::uint64_t>(parts))), ...);
  return key;
}

/// Continues `key` with some text.
constexpr std::uint64_t hash_text(std::uint64_t key, std::string_view text) {
  for (const char c : text) key = (key ^ static_cast<unsigned char>(c)) * 0x100000001b3ULL;  // FNV-1a
  return make_key(key, text.size());
}

/// Keeps the draws for different purposes apart. The values are part of every stored run: never renumber them.
enum class Purpose : std::uint8_t {
  kOrder = 1,
  kSample = 2,
  kAugment = 3,
  kDropPath = 4,
  kHoldout = 5,
  kSynthetic = 6,
  kSubstitute = 7,
  kColour = 8,
  kErase = 9,
  kMix = 10,
  kPack = 11,
  kMask = 12,
  kProbe = 13,
};

/// The stream of numbers that belongs to a purpose and a key.
class Random {
 public:
  constexpr Random(Purpose purpose, std::uint64_t key) : key_(make_key(purpose, key)) {}

  constexpr std::uint64_t bits() { return make_key(key_, counter_++); }
  /// In [0, 1).
  constexpr double uniform() { return static_cast<double>(bits() >> 11U) * 0x1.0p-53; }
  constexpr double uniform(double low, double high) { return low + ((high - low) * uniform()); }
  /// In [0, count).
  constexpr std::int64_t below(std::int64_t count) { return static_cast<std::int64_t>(bits() % count); }
  constexpr bool chance(double probability) { return uniform() < probability; }
  /// With mean 0 and deviation 1.
  double normal();
  /// Beta(alpha, alpha), for any alpha > 0.
  double beta(double alpha);

 private:
  std::uint64_t key_;
  std::uint64_t counter_ = 0;
};

/// Item `position` of the random permutation of [0, count) that `key` chooses, in constant time and memory.
std::int64_t permute(std::int64_t position, std::int64_t count, std::uint64_t key);

}  // namespace keel

#include "core/random.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace keel {

// A Feistel network permutes the numbers of 2 * half bits. Applying it again until the result is in range
// ("cycle walking") permutes [0, count).
std::int64_t permute(std::int64_t position, std::int64_t count, std::uint64_t key) {
  constexpr int kRounds = 8;
  constexpr std::uint64_t kFewestBits = 3;  // narrower halves mix badly
  const auto limit = static_cast<std::uint64_t>(count);
  const std::uint64_t half = std::max<std::uint64_t>(kFewestBits, (std::bit_width(limit - 1) + 1) / 2);
  const std::uint64_t mask = (1ULL << half) - 1;
  auto x = static_cast<std::uint64_t>(position);
  do {
    std::uint64_t left = x >> half;
    std::uint64_t right = x & mask;
    for (int round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (make_key(key, round, right) & mask));
    }
    x = (left << half) | right;
  } while (x >= limit);
  return static_cast<std::int64_t>(x);
}

}  // namespace keel

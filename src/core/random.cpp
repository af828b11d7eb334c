#include "core/random.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace keel {
namespace {

/// The logarithm of a Gamma(shape) draw, which itself would underflow at a small shape (Marsaglia and Tsang, 2000).
double log_of_gamma_draw(Random& random, double shape) {
  const double boost = shape < 1 ? std::log1p(-random.uniform()) / shape : 0;
  const double d = (shape < 1 ? shape + 1 : shape) - (1.0 / 3);
  while (true) {
    const double x = random.normal();
    const double v = std::pow(1 + (x / std::sqrt(9 * d)), 3);
    if (v > 0 && std::log1p(-random.uniform()) < (x * x / 2) + d - (d * v) + (d * std::log(v))) {
      return std::log(d * v) + boost;
    }
  }
}

}  // namespace

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log1p(-uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

double Random::beta(double alpha) {
  constexpr double kLeastAlpha = 1e-300;  // below it the logarithms overflow, and the result is 0 or 1 all the same
  const double first = log_of_gamma_draw(*this, std::max(alpha, kLeastAlpha));
  return 1 / (1 + std::exp(log_of_gamma_draw(*this, std::max(alpha, kLeastAlpha)) - first));
}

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

#include "data/transforms/photometric.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/random.h"

namespace keel::data {
namespace {

double draw_magnitude(const config::RandAugmentPolicy& policy, Random& random) {
  constexpr double kUniformAbove = 100;
  const double magnitude = policy.deviation > kUniformAbove ? random.uniform(0, policy.magnitude)
                                                            : policy.magnitude + (policy.deviation * random.normal());
  return std::clamp(magnitude, 0.0, policy.most);
}

}  // namespace

double argument_at(Operation operation, double magnitude, bool increasing, bool negative) {
  const double u = magnitude / 10;
  const double signed_u = negative ? -u : u;
  switch (operation) {
    case Operation::kAutoContrast:
    case Operation::kEqualize:
    case Operation::kInvert:
      break;
    case Operation::kPosterize:
      return increasing ? 4 - std::floor(4 * u) : std::floor(4 * u);
    case Operation::kSolarize: {
      const double levels = std::min(256.0, std::floor(256 * u));
      return increasing ? 256 - levels : levels;
    }
    case Operation::kSolarizeAdd:
      return std::min(128.0, std::floor(110 * u));
    case Operation::kColor:
    case Operation::kContrast:
    case Operation::kBrightness:
    case Operation::kSharpness:
      return increasing ? std::max(0.1, 1 + (0.9 * signed_u)) : 0.1 + (1.8 * u);
    case Operation::kRotate:
      return 30 * signed_u;
    case Operation::kShearX:
    case Operation::kShearY:
      return 0.3 * signed_u;
    case Operation::kTranslateX:
    case Operation::kTranslateY:
      return 0.45 * signed_u;
  }
  return 0;
}

std::vector<Edit> draw_rand_augment(const config::RandAugmentPolicy& policy, std::optional<Filter> filter,
                                    std::uint64_t seed) {
  Random random(Purpose::kColour, seed);
  std::vector<Edit> edits;
  edits.reserve(policy.count);
  for (std::int64_t i = 0; i < policy.count; ++i) {
    const auto operation = static_cast<Operation>(random.below(std::ssize(kOperationNames)));
    if (!random.chance(policy.chance)) continue;
    const double magnitude = draw_magnitude(policy, random);
    const bool negative = random.chance(0.5);
    const Filter drawn = random.chance(0.5) ? Filter::kBicubic : Filter::kBilinear;
    edits.push_back({.operation = operation,
                     .argument = argument_at(operation, magnitude, policy.increasing, negative),
                     .filter = filter.value_or(drawn)});
  }
  return edits;
}

std::vector<Edit> draw_colour_jitter(double strength, std::uint64_t seed) {
  if (strength == 0) return {};
  Random random(Purpose::kColour, seed);
  std::vector<Edit> edits{
      {.operation = Operation::kBrightness}, {.operation = Operation::kContrast}, {.operation = Operation::kColor}};
  for (Edit& edit : edits) edit.argument = random.uniform(std::max(0.0, 1 - strength), 1 + strength);
  for (std::int64_t last = std::ssize(edits) - 1; last > 0; --last) {
    std::swap(edits[last], edits[random.below(last + 1)]);
  }
  return edits;
}

}  // namespace keel::data

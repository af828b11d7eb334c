#include "data/transforms/rand_augment.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <set>

#include "config/config.h"
#include "data/transforms/transform.h"
#include "support/images.h"

namespace keel::test {
namespace {

using data::Operation;

constexpr int kPolicyDraws = 20000;

/// The mean and the deviation of the magnitudes, which the angles of the rotations show.
std::pair<double, double> drawn_magnitudes(config::RandAugmentPolicy policy) {
  policy.chance = 1;
  double count = 0, sum = 0, squares = 0;
  for (int seed = 0; seed < kPolicyDraws; ++seed) {
    for (const data::AugmentOp& op : data::draw_rand_augment(policy, std::nullopt, seed)) {
      if (op.operation != Operation::kRotate) continue;
      count += 1;
      sum += std::abs(op.argument) / 3;
      squares += op.argument * op.argument / 9;
    }
  }
  return {sum / count, std::sqrt(std::max(0.0, (squares / count) - (sum * sum / count / count)))};
}

TEST(RandAugment, MapsAMagnitudeToTheArgumentOfEachOperation) {
  struct Row {
    Operation operation;
    /// At magnitude 9: increasing, the same in the other direction, and not increasing.
    std::array<double, 3> arguments;
  };
  for (const auto& [operation, arguments] :
       {Row{Operation::kPosterize, {1, 1, 3}}, Row{Operation::kSolarize, {26, 26, 230}},
        Row{Operation::kSolarizeAdd, {99, 99, 99}}, Row{Operation::kColor, {1.81, 0.19, 1.72}},
        Row{Operation::kContrast, {1.81, 0.19, 1.72}}, Row{Operation::kBrightness, {1.81, 0.19, 1.72}},
        Row{Operation::kSharpness, {1.81, 0.19, 1.72}}, Row{Operation::kRotate, {27, -27, 27}},
        Row{Operation::kShearX, {0.27, -0.27, 0.27}}, Row{Operation::kShearY, {0.27, -0.27, 0.27}},
        Row{Operation::kTranslateX, {0.405, -0.405, 0.405}}, Row{Operation::kTranslateY, {0.405, -0.405, 0.405}}}) {
    const std::array found{data::argument_at(operation, 9, true, false), data::argument_at(operation, 9, true, true),
                           data::argument_at(operation, 9, false, false)};
    EXPECT_THAT(found, testing::Pointwise(testing::DoubleNear(1e-12), arguments));
  }
  EXPECT_EQ(data::argument_at(Operation::kColor, 30, true, true), 0.1);
  EXPECT_EQ(data::argument_at(Operation::kSolarize, 30, true, false), 0);
  EXPECT_EQ(data::argument_at(Operation::kSolarizeAdd, 30, true, false), 128);
}

TEST(RandAugment, DrawsEveryOperationDirectionAndFilterAlike) {
  std::map<Operation, int> counts;
  int negative = 0;
  int bicubic = 0;
  for (int seed = 0; seed < kPolicyDraws; ++seed) {
    for (const data::AugmentOp& op : data::draw_rand_augment({.count = 3, .chance = 0.25}, std::nullopt, seed)) {
      ++counts[op.operation];
      negative += op.argument < 0 ? 1 : 0;
      bicubic += op.filter == data::Filter::kBicubic ? 1 : 0;
    }
  }
  // Each margin is four deviations.
  EXPECT_EQ(counts.size(), 15);
  for (const auto& [operation, count] : counts) EXPECT_NEAR(count, 1000, 126);
  EXPECT_NEAR(negative, 2500, 200);
  EXPECT_NEAR(bicubic, 7500, 330);
}

TEST(RandAugment, DrawsTheMagnitudeAsThePolicySays) {
  using testing::DoubleNear;
  using testing::Pair;
  EXPECT_THAT(drawn_magnitudes({.magnitude = 7}), Pair(DoubleNear(7, 1e-6), DoubleNear(0, 1e-4)));
  EXPECT_THAT(drawn_magnitudes({.magnitude = 5, .deviation = 0.5}), Pair(DoubleNear(5, 0.04), DoubleNear(0.5, 0.03)));
  EXPECT_THAT(drawn_magnitudes({.magnitude = 8, .deviation = 101}), Pair(DoubleNear(4, 0.2), DoubleNear(2.31, 0.1)));
  EXPECT_NEAR(drawn_magnitudes({.magnitude = 20}).first, 10, 1e-6);
  EXPECT_NEAR(drawn_magnitudes({.magnitude = 20, .most = 15}).first, 15, 1e-6);
}

TEST(ColourJitter, DrawsThreeFactorsInAnyOrderAndNoneBelowZero) {
  EXPECT_THAT(data::draw_colour_jitter(0, 1), testing::IsEmpty());
  for (const auto& [strength, least] : {std::pair{0.4, 0.6}, {1.5, 0.0}}) {
    std::map<std::vector<Operation>, int> orders;
    std::set<double> factors;
    for (int seed = 0; seed < 3000; ++seed) {
      const std::vector<data::AugmentOp> ops = data::draw_colour_jitter(strength, seed);
      ASSERT_EQ(ops.size(), 3);
      ++orders[{ops[0].operation, ops[1].operation, ops[2].operation}];
      for (const data::AugmentOp& op : ops) factors.insert(op.argument);
    }
    EXPECT_EQ(orders.size(), 6);
    for (const auto& [order, count] : orders) {
      EXPECT_THAT(order,
                  testing::UnorderedElementsAre(Operation::kBrightness, Operation::kContrast, Operation::kColor));
      EXPECT_NEAR(count, 500, 82);
    }
    EXPECT_NEAR(*factors.begin(), least, 0.01);
    EXPECT_NEAR(*factors.rbegin(), 1 + strength, 0.01);
  }
}

TEST(ThreeAugment, IsGreySolarisationOrABlurEquallyOftenAndThenTheJitter) {
  std::map<data::Operation, std::multiset<double>> arguments;
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    const std::vector<data::AugmentOp> ops = data::draw_three_augment(0.3, seed);
    ASSERT_EQ(ops.size(), 4U);
    EXPECT_EQ(ops.back().argument, data::draw_colour_jitter(0.3, seed).back().argument);
    arguments[ops.front().operation].insert(ops.front().argument);
  }
  for (const auto& [operation, least, most] : {std::tuple{data::Operation::kColor, 0.0, 0.0},
                                               {data::Operation::kSolarize, 128.0, 128.0},
                                               {data::Operation::kBlur, 0.1, 2.0}}) {
    ASSERT_NEAR(std::ssize(arguments[operation]), 1000, 104);  // four standard deviations
    EXPECT_NEAR(*arguments[operation].begin(), least, 0.02);
    EXPECT_NEAR(*arguments[operation].rbegin(), most, 0.02);
  }
}

TEST(TrainingTransform, AugmentsTheSameCropAndFlipWithTheConfiguredFilterAndTheMeanColour) {
  const data::Image image = noise_image({.height = 50, .width = 70}, 1);
  const config::RandAugmentPolicy policy{.magnitude = 9, .deviation = 0.5, .increasing = true};
  for (const auto& [name, filter] : std::map<std::string, std::optional<data::Filter>>{
           {"bilinear", data::Filter::kBilinear}, {"bicubic", data::Filter::kBicubic}, {"random", std::nullopt}}) {
    for (const char* size : {"model.image_size=16", "model.image_size=40"}) {
      Settings settings = config::Config({}, {size, "data.interpolation=" + name, "data.mean=0.2,0.5,1"}).settings();
      const auto augmenting = data::Transform::for_training(settings);
      settings.augment.three_augment = true;
      const auto three = data::Transform::for_training(settings);
      settings.augment.three_augment = false;
      settings.augment.rand_augment.reset();
      const auto jittering = data::Transform::for_training(settings);
      settings.augment.color_jitter = 0;
      const auto plain = data::Transform::for_training(settings);
      for (std::uint64_t seed = 0; seed < 40; ++seed) {
        const auto after = [&](const std::vector<data::AugmentOp>& ops) {
          data::Image out = plain(image, seed);
          for (const data::AugmentOp& op : ops) out = data::apply_op(out, op, {51, 128, 255});
          return out;
        };
        EXPECT_EQ(augmenting(image, seed), after(data::draw_rand_augment(policy, filter, seed)));
        EXPECT_EQ(three(image, seed), after(data::draw_three_augment(0.4, seed)));
        EXPECT_EQ(jittering(image, seed), after(data::draw_colour_jitter(0.4, seed)));
      }
    }
  }
}

}  // namespace
}  // namespace keel::test

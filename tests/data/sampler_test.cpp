#include "data/sampler.h"

#include <gmock/gmock.h>

#include <map>
#include <set>

#include "data/balance.h"

namespace keel::test {
namespace {

Settings batch_of(std::int64_t images, const AugmentSettings& augment = {}) {
  return {.augment = augment, .train = {.batch_size = images, .seed = 1}};
}

TEST(Sampler, ShowsEachImageAtMostOncePerEpochInANewOrderWithNewSeeds) {
  const data::Sampler sampler(/*images=*/23, batch_of(5));
  ASSERT_EQ(sampler.updates_per_epoch(), 4);
  std::set<std::vector<std::int64_t>> orders;
  std::set<std::uint64_t> seeds;
  for (std::int64_t epoch = 0; epoch < 3; ++epoch) {
    std::vector<std::int64_t> order;
    for (std::int64_t update = 4 * epoch; update < 4 * (epoch + 1); ++update) {
      for (const auto& [index, seed] : sampler.sample_batch(update, {0, 5}).samples) {
        order.push_back(index);
        seeds.insert(seed);
      }
    }
    EXPECT_EQ(std::set(order.begin(), order.end()).size(), 20U);
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), 3U);
  EXPECT_EQ(seeds.size(), 60U);
  EXPECT_NE(data::Sampler(23, {.train = {.batch_size = 5, .seed = 2}}).sample(0, 0), sampler.sample(0, 0));
}

TEST(Sampler, RepeatsAThirdOfTheImagesThreeTimesEachWithItsOwnSeed) {
  const data::Sampler sampler(60, batch_of(10, {.repeats = 3}));
  std::map<std::int64_t, std::set<std::uint64_t>> seeds;
  for (std::int64_t position = 0; position < 60; ++position) {
    const data::Sample sample = sampler.sample(position / 10, position % 10);
    const std::int64_t first = position - (position % 3);
    EXPECT_EQ(sample.index, sampler.sample(first / 10, first % 10).index);
    seeds[sample.index].insert(sample.seed);
  }
  EXPECT_EQ(seeds.size(), 20U);
  EXPECT_THAT(seeds, testing::Each(testing::Pair(testing::_, testing::SizeIs(3))));
}

/// Images that have nothing but labels.
struct LabelsAlone final : data::Source {
  LabelsAlone(std::initializer_list<std::pair<std::vector<std::int64_t>, int>> counts) {
    for (const auto& [own, images] : counts) lists.insert(lists.end(), images, own);
  }
  [[nodiscard]] std::int64_t size() const override { return std::ssize(lists); }
  [[nodiscard]] std::int64_t label(std::int64_t /*index*/) const override { return refuse_one_label(); }
  [[nodiscard]] bool is_multi_label() const override { return true; }
  [[nodiscard]] std::vector<std::int64_t> labels(std::int64_t index) const override { return lists[index]; }
  [[nodiscard]] data::LazyImage open(std::int64_t /*index*/) const override { return data::LazyImage(data::Image()); }

  std::vector<std::vector<std::int64_t>> lists;
};

/// How often each image is drawn in the first epochs under data.balance.
std::vector<int> balanced_draws(const data::Source& images, std::int64_t epochs) {
  Settings settings = batch_of(10);
  settings.data.balance = true;
  data::Sampler sampler(images.size(), settings);
  sampler.balance_classes(images);
  std::vector<int> draws(images.size());
  for (std::int64_t i = 0; i < epochs * images.size(); ++i) ++draws[sampler.sample(i / 10, i % 10).index];
  return draws;
}

TEST(Sampler, UnderBalanceDrawsEachClassAlikeAndAllOfItsImagesBeforeAnyAgain) {
  const LabelsAlone images{{{0}, 80}, {{2}, 8}, {{5}, 2}};
  std::vector<int> expected(80, 3);  // each class has 30 draws of an epoch
  expected.insert(expected.end(), 8, 30);
  expected.insert(expected.end(), 2, 120);
  EXPECT_EQ(balanced_draws(images, 8), expected);
  const std::vector<int> two_epochs = balanced_draws(images, 2);
  EXPECT_EQ(std::count(two_epochs.begin(), two_epochs.begin() + 80, 1), 60);
  EXPECT_EQ(data::ClassBalance(images).frequencies().back(), 15);
}

TEST(Sampler, UnderBalanceDrawsAnImageForEachOfItsLabelsAndNeverFavoursThoseWithout) {
  // 58 draws for each class in two epochs, and the images without a label once in each.
  const std::vector<int> few = balanced_draws(LabelsAlone{{{}, 2}, {{0, 1}, 1}, {{1}, 57}}, 2);
  EXPECT_THAT(std::vector(few.begin(), few.begin() + 3), testing::ElementsAre(2, 2, 58 + 1));
  const std::vector<int> many = balanced_draws(LabelsAlone{{{0}, 1}, {{1}, 1}, {{}, 28}}, 1);
  EXPECT_THAT(std::vector(many.begin(), many.begin() + 2), testing::ElementsAre(10, 10));
}

/// By a sample's seed: its partner's, and what it takes from that.
using Pairing = std::map<std::uint64_t, std::pair<std::uint64_t, data::Mix>>;

Pairing pairing_of(const data::Sampler& sampler, std::int64_t update, std::int64_t batch, std::int64_t parts) {
  Pairing pairing;
  for (std::int64_t part = 0; part < parts; ++part) {
    const data::Range range = data::Range{0, batch}.part(part, parts);
    const data::SampledBatch sampled = sampler.sample_batch(update, range);
    EXPECT_LE(std::ssize(sampled.samples), range.size() + (range.begin % 2) + (range.end % 2));
    for (std::int64_t row = 0; row < range.size(); ++row) {
      const data::Partner partner = sampled.partners.empty() ? data::Partner{.row = row} : sampled.partners.at(row);
      pairing[sampled.samples[row].seed] = {sampled.samples.at(partner.row).seed, partner.mix};
    }
  }
  return pairing;
}

TEST(Sampler, GivesTheSamePairsInAnyNumberOfPartsWithOneMoreImageForEachSplitPair) {
  for (const std::string mode : {"batch", "pair", "elem"}) {
    for (const std::int64_t batch : {1, 2, 3, 10, 11}) {
      const data::Sampler sampler(100, batch_of(batch, {.mix_chance = 0.8, .mix_mode = mode}));
      for (std::int64_t update = 0; update < 30; ++update) {
        const Pairing whole = pairing_of(sampler, update, batch, 1);
        ASSERT_EQ(std::ssize(whole), batch);
        for (std::int64_t parts = 2; parts <= batch; ++parts) {
          ASSERT_EQ(pairing_of(sampler, update, batch, parts), whole);
        }
        for (std::int64_t place = 0; place < batch; ++place) {
          const auto& [partner, mix] = whole.at(sampler.sample(update, place).seed);
          ASSERT_EQ(partner, sampler.sample(update, mix.partner_share > 0 ? batch - 1 - place : place).seed);
        }
      }
    }
  }
}

TEST(Sampler, DrawsTheMixOncePerBatchPairOrImage) {
  for (const auto& [mode, draws] : {std::pair{"batch", 1U}, {"pair", 5U}, {"elem", 10U}}) {
    const data::Sampler sampler(100, batch_of(10, {.cutmix = 0, .mix_mode = mode}));
    std::set<double> shares;
    for (const std::int64_t update : {0, 1}) {
      for (const data::Partner& partner : sampler.sample_batch(update, {0, 10}).partners) {
        shares.insert(partner.mix.partner_share);
      }
    }
    EXPECT_EQ(shares.size(), 2 * draws) << mode;
  }
}

TEST(Sampler, GivesConsecutivePlacesAndNoPartnerWithoutMixing) {
  for (const AugmentSettings& augment :
       {AugmentSettings{.enabled = false, .repeats = 3}, AugmentSettings{.mixup = 0, .cutmix = 0}}) {
    const data::Sampler sampler(100, batch_of(10, augment));
    const data::SampledBatch sampled = sampler.sample_batch(3, {3, 5});
    EXPECT_THAT(sampled.samples, testing::ElementsAre(sampler.sample(3, 3), sampler.sample(3, 4)));
    EXPECT_NE(sampled.samples[0].index, sampled.samples[1].index);
    EXPECT_TRUE(sampled.partners.empty());
  }
}

}  // namespace
}  // namespace keel::test

#include "config/rand_augment.h"

#include "config/config.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

using config::RandAugmentPolicy;

std::optional<RandAugmentPolicy> policy_of(const std::string& text) {
  return config::rand_augment_of(config::Config({}, {"augment.rand_augment=" + text}).settings().augment);
}

TEST(RandAugmentString, IsReadAsTimmReadsIt) {
  EXPECT_EQ(policy_of("rand"), (RandAugmentPolicy{.magnitude = 10, .most = 10, .count = 2, .chance = 0.5}));
  EXPECT_EQ(policy_of(" Rand-M9-mstd0.5-inc1"),
            (RandAugmentPolicy{.magnitude = 9, .deviation = 0.5, .increasing = true}));
  EXPECT_EQ(policy_of("rand-n3-p0.25-mmax20-m15-mstd101"),
            (RandAugmentPolicy{.magnitude = 15, .deviation = 101, .most = 20, .count = 3, .chance = 0.25}));
  for (const char* off : {"none", "None", "null", ""}) EXPECT_EQ(policy_of(off), std::nullopt);
}

TEST(RandAugmentString, IsRefusedWithThePartThatIsWrong) {
  EXPECT_THAT(error_of([] { policy_of("original"); }), says("command line", "not a policy", "rand-m9"));
  for (const std::string part : {"x3", "m", "p2", "n1.5", "n1e9", "inc0", "inc2", "mmax0", "9", "m1..2", "w0"}) {
    EXPECT_THAT(error_of([&] { policy_of("rand-m9-" + part); }), says(part + "' is not known", "rand-m9-mstd0.5"));
  }
}

TEST(RandAugmentString, GivesAUsablePolicyOrAProblemWhateverIsTyped) {
  int read = 0;
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    const AugmentSettings augment{.rand_augment = mutated("rand-m9-n2-p0.5-mstd0.5-mmax12-inc1", seed, "-.0159emnp")};
    std::optional<RandAugmentPolicy> policy;
    error_of([&] { policy = config::rand_augment_of(augment); });
    if (!policy) continue;
    ++read;
    ASSERT_TRUE(policy->magnitude >= 0 && policy->deviation >= 0 && policy->most > 0 && policy->most <= 100 &&
                policy->count >= 0 && policy->count <= 100 && policy->chance >= 0 && policy->chance <= 1)
        << seed;
  }
  EXPECT_GT(read, 0);
}

TEST(CutMixSides, AreTwoRisingSharesOrNone) {
  for (const std::string sides : {"0.5", "0.8,0.2", "0.1,0.2,0.3"}) {
    EXPECT_THAT(error_of([&] { config::Config({}, {"augment.cutmix_sides=" + sides}); }), says("two rising shares"));
  }
}

}  // namespace
}  // namespace keel::test

// A run of each format version, as the release that introduced it wrote it, with the figures that it gave then.
// The fixtures are never rewritten: a new version adds one.
#include "support/images.h"
#include "support/messages.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

/// Another processor sums in another order. Other samples, or a lost moment, move the figures by 1e-2.
constexpr double kRounding = 1e-4;

/// A ViT with augmentation and drop path, stopped after update 6 of 12. Its config's paths are made relative.
class Format1 : public Workspace {
 protected:
  Format1() {
    skip_without_opencv();  // its images are PGM files
    fs::copy(source_file("tests/fixtures/format1"), folder / "old", fs::copy_options::recursive);
  }

  [[nodiscard]] std::vector<double> logits(const Words& weights) const {
    const Exit exit = succeed(Words{"predict"} + weights + Words{"old/data/val/light/0.pgm", "--logits", "--json"});
    EXPECT_THAT(exit.out, says(R"("index":1,"label":"light")"));
    return json_lines(exit.out).at(0).at("logits");
  }
};

TEST_F(Format1, WeightsGiveTheSameLogits) {
  EXPECT_THAT(logits({"old/run"}), Pointwise(DoubleNear(kRounding), {-0.162546, 0.146424}));
  EXPECT_THAT(logits({"old/run/model.safetensors"}), Pointwise(DoubleNear(kRounding), {-0.162546, 0.146424}));
  EXPECT_THAT(logits({"old/run", "--ema"}), Pointwise(DoubleNear(kRounding), {-0.146287, 0.130113}));
  EXPECT_THAT(logits({"old/run", "--best"}), Pointwise(DoubleNear(kRounding), {-0.131674, 0.057974}));
}

TEST_F(Format1, RunResumesAsItWouldHave) {
  const Exit exit = succeed({"train", "old/run/config.yaml"});
  EXPECT_THAT(exit.err, testing::AllOf(says("resuming after step 6"), testing::Not(says("warning"))));
  std::vector<double> losses;
  for (const nlohmann::json& row : rows("old/run", "train")) losses.push_back(row.at("loss"));
  EXPECT_THAT(losses, Pointwise(DoubleNear(kRounding), {0.712511, 0.676668, 0.690193, 0.677455, 0.637797, 0.620089,
                                                        0.572774, 0.554602, 0.538298, 0.714244, 0.508892, 0.502451}));
  EXPECT_NEAR(rows("old/run", "eval").back().at("ema_loss").get<double>(), 0.4893, 2 * kRounding);
}

// Keel at commit d89204b wrote this run, stopped after update 3 of 8. The losses are those of its unbroken run.
TEST_F(Format1, Vrwkv7WithMixupAndCutMixResumesAsItWouldHave) {
  const Exit exit = succeed({"train", "old/vrwkv7/config.yaml"});
  EXPECT_THAT(exit.err, testing::AllOf(says("resuming after step 3"), testing::Not(says("warning"))));
  std::vector<double> losses;
  for (const nlohmann::json& row : rows("old/vrwkv7", "train")) {
    if (row.at("step") > 3) losses.push_back(row.at("loss"));
  }
  EXPECT_THAT(losses, Pointwise(DoubleNear(kRounding), {0.644014, 0.460950, 0.649098, 0.649344, 0.717504}));
}

TEST_F(Format1, RunKeepsItsAugmentationOverSeveralResumesWithItsFirstConfig) {
  fs::copy_file(folder / "old/run/config.yaml", folder / "old/run/first.yaml");
  const Words again{"train", "old/run/first.yaml", "output=old/run"};
  EXPECT_TRUE(fails_with(keel(again + Words{"augment.mixup=0.8"}), 2, {"augment.mixup was 0.0, is 0.8"}));
  succeed(again + Words{"train.stop_after=8", "launch.ranks=2"});
  EXPECT_THAT(succeed(again).err, says("resuming after step 8", "augmentation: crops, flips\n"));
  EXPECT_NEAR(rows("old/run", "train").back().at("loss").get<double>(), 0.502451, kRounding);
}

TEST_F(Format1, RunKeepsTheRestOfItsAugmentationWhenOnePartIsTurnedOn) {
  fs::copy_file(folder / "old/run/config.yaml", folder / "old/run/first.yaml");
  const Words again{"train", "old/run/first.yaml", "output=old/run", "augment.mixup=0.8", "--allow-changes"};
  succeed(again + Words{"train.stop_after=8"});
  EXPECT_THAT(succeed(again).err, says("resuming after step 8", "augmentation: crops, flips, Mixup\n"));
}

}  // namespace
}  // namespace keel::test

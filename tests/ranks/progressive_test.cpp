// Runs whose images grow: their budget, and that they resume and agree across ranks as other runs do.
#include "support/messages.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class GrowingImages : public RankWorkspace {
 protected:
  /// The first half of the budget is spent on a quarter of the patches.
  static inline const Words kHalves{"model.image_size=48", "train.progressive=true", "train.progressive_sides=0.5,1"};

  [[nodiscard]] std::vector<int> column(const std::string& output, const std::string& event, const char* key) const {
    std::vector<int> values;
    for (const nlohmann::json& row : rows(output, event)) values.push_back(row.at(key));
    return values;
  }
};

TEST_F(GrowingImages, SpendTheBudgetOnTheRatesEvaluationsAndCheckpointsOfAFullSizeRun) {
  train("full", {"model.image_size=48"});
  const Exit exit = train("run", kHalves + Words{"train.checkpoint_every=5", "train.keep_checkpoints=9"});
  EXPECT_THAT(exit.err, testing::AllOf(says("image sizes: 24 x 24 until step 40, 48 x 48 until step 50\n"),
                                       testing::Not(says("rounded")), testing::Not(says("warning"))));
  const auto full = rows("full", "train"), grown = rows("run", "train");
  ASSERT_EQ(grown.size(), 50U);
  for (std::size_t i = 0; i < full.size(); ++i) {
    const nlohmann::json& row = grown[i < 10 ? 4 * i : 30 + i];
    EXPECT_EQ(row.at("lr"), full[i].at("lr")) << i;
    EXPECT_EQ(row.at("epoch"), full[i].at("epoch")) << i;
    EXPECT_EQ(row.at("image_height"), i < 10 ? 24 : 48) << i;
  }
  EXPECT_THAT(column("run", "eval", "step"), testing::ElementsAre(40, 50));
  const io::RunFiles files = run("run");
  EXPECT_THAT(files.list_checkpoints(), testing::ElementsAre(files.checkpoint(50), files.checkpoint(45),
                                                             files.checkpoint(40), files.checkpoint(20)));
  const nlohmann::json scored = json_lines(succeed({"eval", "run", "--best", "--json"}).out).at(0);
  EXPECT_EQ(scored.at("top1"), 100);  // at the full size, as the weights record it
  EXPECT_EQ(read_tensors(files.model()).at("pos_embed").size(1), 16);
}

TEST_F(GrowingImages, ResumeToTheSameBitsWithinAStageAndAtItsEnd) {
  // The stages cost 1/9 and 4/9 of an update, so that they end within one.
  const Words thirds{"model.arch=vit", "train.progressive=true", "train.progressive_sides=0.3,0.7,1", "train.steps=4"};
  EXPECT_THAT(train("unbroken", thirds).err,
              says("rounded to ones that vit takes, with its stride of 12: 11 x 11 to 12 x 12, 25 x 25 to 24 x 24",
                   "12 x 12 until step 13, 24 x 24 until step 16, 36 x 36 until step 18"));
  for (const char* stop : {"5", "13", "null"}) train("run", thirds + Words{std::string("train.stop_after=") + stop});
  expect_same_run("run", "unbroken");
}

TEST_F(GrowingImages, GoOnFromTheComputeSpentWhenTheLengthOrTheBatchChanges) {
  train("longer", kHalves + Words{"train.steps=4"});  // 8 small updates and 2 large ones
  train("longer", kHalves + Words{"train.steps=6", "--allow-changes"});
  EXPECT_THAT(column("longer", "train", "image_height"),
              testing::ElementsAre(24, 24, 24, 24, 24, 24, 24, 24, 48, 48, 48, 48));

  // Ten small updates are a quarter of an epoch. In batches of 21, six more end it, and two large ones are the next.
  train("wider", kHalves + Words{"train.stop_after=10"});
  EXPECT_THAT(train("wider", kHalves + Words{"train.batch_size=21", "--allow-changes"}).err,
              says("24 x 24 until step 16, 48 x 48 until step 18", "finished at step 18"));
}

TEST_F(GrowingImages, AgreeOnOneAndThreeRanksWithAnOblongInputAndStages) {
  const Words settings =
      kHalves + Words{"model.arch=vmamba",      "model.patch_size=4",  "model.width=16", "model.depths=1,1",
                      "model.image_size=32x48", "train.batch_size=10", "train.steps=4",  "optimizer.lr=1e-4"};
  EXPECT_THAT(train("1", settings).err, says("16 x 24 until step 8"));
  train("3", settings + Words{"launch.ranks=3", "train.micro_batch=3"});
  expect_close_runs("3", "1");
}

TEST_F(GrowingImages, ShrinkATeacherOfFeaturesTooAndPayForOneThatKeepsItsSize) {
  train("teacher", {"model.arch=vit", "model.image_size=48", "train.steps=1"});
  const Words student = kHalves + Words{"distill.teacher=teacher", "train.steps=4", "optimizer.lr=1e-4"};
  EXPECT_THAT(train("features", student).err, says("24 x 24 until step 8"));
  train("parts", student + Words{"train.micro_batch=3"});
  expect_close_runs("parts", "features");
  // Of a student's three passes and a teacher's one, all alike, only the three shrink: an update costs 7/16.
  EXPECT_THAT(train("logits", student + Words{"distill.method=logits"}).err, says("24 x 24 until step 5"));
}

TEST_F(GrowingImages, HaveSidesThatAreRefusedWhenUnusedAndQuestionedWhenTheyEndSmall) {
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"train.progressive_sides=0.5,1"}), 2,
                         {"train.progressive_sides has no effect unless train.progressive is true"}));
  EXPECT_THAT(train("run", kHalves + Words{"train.progressive_sides=0.5", "train.steps=1"}).err,
              says("warning: train.progressive_sides does not end with 1"));
}

}  // namespace
}  // namespace keel::test

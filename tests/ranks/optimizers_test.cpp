// Runs with Muon, and with LAMB in DeiT-III's recipe.
#include "support/messages.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class RankOptimizers : public RankWorkspace {
 protected:
  void expect_to_resume_and_to_agree(const Words& recipe, double tolerance) const {
    const Words one = recipe + Words{"train.batch_size=10", "train.steps=8"}, three = one + Words{"launch.ranks=3"};
    train("1", one);
    train("3", three);
    train("resumed", three + Words{"train.stop_after=3"});
    train("resumed", three);
    expect_same_run("resumed", "3");
    const auto alone = rows("1", "train"), shared = rows("3", "train");
    ASSERT_EQ(shared.size(), 8U);
    for (std::size_t i = 0; i < shared.size(); ++i) {
      EXPECT_NEAR(shared[i].at("loss").get<double>() / alone.at(i).at("loss").get<double>(), 1, tolerance) << i;
    }
  }
};

// Gradients that are summed in another order round to other values of bf16. Another sample moves a loss by 1e-2.
TEST_F(RankOptimizers, MuonResumesToTheSameBitsAndAgreesOnOneAndThreeRanks) {
  expect_to_resume_and_to_agree({"optimizer.name=muon", "optimizer.nesterov=true", "optimizer.layer_decay=0.8"}, 1e-3);
}

TEST_F(RankOptimizers, LambInDeit3sRecipeDoesSoToo) {
  expect_to_resume_and_to_agree({"optimizer.name=lamb", "model.arch=vit", "model.layer_scale=0.1", "train.loss=bce",
                                 "model.even_drop_path=true", "augment.three_augment=true"},
                                1e-4);
}

TEST_F(RankOptimizers, AnotherOneIsAListedChangeAndTakesNoStateOfTheFirst) {
  train("run", {"train.stop_after=2"});
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"optimizer.name=lamb"}), 2,
                         {R"(optimizer.name was "adamw", is "lamb")", "--allow-changes"}));
  int step = 2;
  for (const std::string name : {"lamb", "muon", "adamw"}) {
    const std::string stop = "train.stop_after=" + std::to_string(++step);
    EXPECT_THAT(train("run", {"optimizer.name=" + name, stop, "--allow-changes"}).err,
                says("optimizer.name was", "no state for this optimiser, which starts afresh"));
    const NamedTensors state =
        read_tensors(folder / ("run/checkpoints/step-0000000" + std::to_string(step) + ".safetensors"));
    EXPECT_EQ(state.at("optimizer.step").item<float>(), 1) << name;
  }
}

TEST_F(RankOptimizers, Deit3sPresetsTrainAndThenFineTuneAtALargerSize) {
  const Words small{"data.root=data", "train.batch_size=6", "train.steps=2", "launch.threads=1"};
  const Words shape{"model.image_size=8", "model.patch_size=4", "model.width=64", "model.depth=2"};
  EXPECT_THAT(succeed(Words{"train", "deit3_large", "output=first"} + small + shape).err,
              says("lamb", "3-Augment, colour jitter, Mixup, CutMix"));
  EXPECT_THAT(
      succeed(Words{"train", "deit3_finetune", "model.weights=first", "model.image_size=12", "output=second"} + small)
          .err,
      says("12 x 12 pixels in 9 patches", "adamw", "rand-m9"));
  EXPECT_TRUE(fails_with(keel(Words{"train", "deit3_small", "train.label_smoothing=0.1"} + small + shape), 2,
                         {"train.label_smoothing has no effect unless train.loss is cross_entropy"}));
}

}  // namespace
}  // namespace keel::test

// A run is a function of its settings, not of the number of ranks.
#include <ATen/Context.h>

#include "support/images.h"
#include "support/messages.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using testing::Not;

class RankResults : public RankWorkspace {
 protected:
  /// 20 updates of 10 images, in 5 epochs, from weights in which every branch has a gradient.
  Words from_random_weights(const std::string& arch) {
    train("initial", {"model.arch=" + arch, "train.stop_after=1"});
    NamedTensors weights = read_tensors(run("initial").model());
    at::manual_seed(1);
    for (auto& [name, tensor] : weights) tensor.add_(tensor.new_empty(tensor.sizes()).normal_(0, 0.1));
    io::write_keel_file(folder / "random.safetensors", weights, io::KeelFile(run("initial").model()).description());
    return {"model.arch=" + arch, "model.weights=random.safetensors", "optimizer.lr=1e-4", "train.batch_size=10",
            "train.steps=20"};
  }

  void expect_the_same_on_any_number(const std::string& arch) {
    const Words settings = from_random_weights(arch);
    const std::string result = train("1", settings).out;
    ASSERT_EQ(rows("1", "train").size(), 20U);
    for (const std::string ranks : {"2", "3"}) {
      const Exit exit = train(ranks, settings + Words{"launch.ranks=" + ranks});
      EXPECT_THAT(exit.err, says("summed over " + ranks + " ranks with Gloo"));
      EXPECT_EQ(occurrences(exit.out, "top-1"), occurrences(result, "top-1"));
      expect_close_runs(ranks, "1");
    }
  }

  [[nodiscard]] nlohmann::json evaluation(const Words& arguments) const {
    const auto lines = json_lines(succeed(Words{"eval", "--json"} + arguments).out);
    EXPECT_EQ(lines.size(), 1U);
    return lines.at(0);
  }
};

TEST_F(RankResults, OfAVitAreTheSameOnOneTwoAndThreeRanks) { expect_the_same_on_any_number("vit"); }
TEST_F(RankResults, OfAVrwkv4AreTheSameOnOneTwoAndThreeRanks) { expect_the_same_on_any_number("vrwkv4"); }
TEST_F(RankResults, OfAVrwkv6AreTheSameOnOneTwoAndThreeRanks) { expect_the_same_on_any_number("vrwkv6"); }
TEST_F(RankResults, OfAVrwkv7AreTheSameOnOneTwoAndThreeRanks) { expect_the_same_on_any_number("vrwkv7"); }

TEST_F(RankResults, FollowTheUnbrokenRunFromTwoRanksToThreeToOne) {
  const Words settings = from_random_weights("vrwkv7");
  train("unbroken", settings);
  train("run", settings + Words{"launch.ranks=2", "train.stop_after=6"});
  fs::remove(folder / "random.safetensors");
  EXPECT_THAT(train("run", settings + Words{"launch.ranks=3", "train.stop_after=13"}).err,
              says("resuming after step 6"));
  EXPECT_THAT(train("run", settings).err, says("resuming after step 13"));
  expect_close_runs("run", "unbroken");
}

TEST_F(RankResults, AreTheSameWhenRanksHaveDifferentNumbersOfMicroBatches) {
  const Words settings = from_random_weights("vit");
  train("1", settings);
  train("3", settings + Words{"launch.ranks=3", "train.micro_batch=3"});  // 3, 3 and 2 + 2 images
  expect_close_runs("3", "1");
}

TEST_F(RankResults, AgreeAndResumeExactlyWithEveryAugmentationInEachModeOfMixing) {
  const Words settings = from_random_weights("vit") + Words{"augment.repeats=3", "augment.erase=0.8",
                                                            "augment.erase_count=2", "data.interpolation=random"};
  for (const Words& variant :
       {Words{"augment.mix_mode=pair", "augment.cutmix_sides=0.2,0.8", "augment.erase_mode=rand"},
        Words{"augment.mix_mode=elem", "train.batch_size=11", "augment.rand_augment=none"}}) {
    const Words three = settings + variant + Words{"launch.ranks=3", "train.micro_batch=3"};
    train("1", settings + variant);
    train("3", three);
    expect_close_runs("3", "1");
    train("resumed", three + Words{"train.stop_after=6", "data.workers=0"});
    train("resumed", three);
    expect_same_run("resumed", "3");
    for (const char* output : {"1", "3", "resumed"}) fs::remove_all(folder / output);
  }
}

TEST_F(RankResults, HaveTheSameBitsAfterAResumeOnAsManyRanks) {
  train("unbroken", {"launch.ranks=2"});
  train("run", {"launch.ranks=2", "launch.node_rank=0", "train.stop_after=7"});
  EXPECT_THAT(contents(run("run").config()), AllOf(says("ranks: 2"), Not(says("node_rank"))));
  succeed({"train", "run/config.yaml"});
  expect_same_run("run", "unbroken");
}

TEST_F(RankResults, StayCloseWithCompressedGradients) {
  const Words settings = from_random_weights("vrwkv7") + Words{"launch.ranks=2"};
  train("exact", settings);
  const auto exact = rows("exact", "train");
  for (const std::string type : {"bf16", "fp16"}) {
    EXPECT_THAT(train(type, settings + Words{"launch.compression=" + type}).err, says("with Gloo, as " + type));
    const auto rounded = rows(type, "train");
    EXPECT_EQ(rounded.front().contains("loss_scale"), type == "fp16");
    // The first updates in fp16 may overflow, and are then skipped.
    const auto is_finite = [](const nlohmann::json& row) { return row.at("grad_norm").is_number(); };
    const auto first = std::ranges::find_if(rounded, is_finite) - rounded.begin();
    ASSERT_LT(first, 6);
    const double ratio = rounded[first].at("grad_norm").get<double>() / exact[first].at("grad_norm").get<double>();
    EXPECT_NE(ratio, 1);
    EXPECT_NEAR(ratio, 1, 2e-2);
    EXPECT_NEAR(rounded.back().at("loss"), exact.back().at("loss"), 5e-2);
  }
}

TEST_F(RankResults, ComeFromRankZerosFirstWeightsAndNeedNoGradientForEveryParameter) {
  use_odd_program();
  train("1", {"model.arch=odd"});
  train("2", {"model.arch=odd", "launch.ranks=2", "train.micro_batch=1"});
  expect_close_runs("2", "1");
}

TEST_F(RankResults, CoverNineImagesAtBatchTwoAndSevenValidationImagesOnAnyNumberOfRanks) {
  write_classes(folder, "few/train", {"a", "b", "c"}, 3);
  write_classes(folder, "few/val", {"a"}, 7);
  const Words few{"data.root=few", "train.batch_size=2"};
  train("1", few);
  train("2", few + Words{"launch.ranks=2"});
  expect_close_runs("2", "1");
  const nlohmann::json alone = evaluation({"1"});
  EXPECT_EQ(alone.at("images"), 7);
  for (const std::string ranks : {"2", "3", "8"}) {
    const nlohmann::json shared = evaluation({"1", "launch.ranks=" + ranks});
    for (const char* key : {"images", "top1", "top5"}) EXPECT_EQ(shared.at(key), alone.at(key)) << key;
    EXPECT_NEAR(shared.at("loss"), alone.at("loss"), 1e-5);
  }
}

TEST_F(RankResults, NameAndCountEachDamagedImageOnce) {
  for (const char* file : {"data/val/c/2.png", "data/train/a/1.png", "data/train/c/5.png"}) folder.write(file, "");
  train("1", {"data.max_damaged=0.1"});
  const Exit exit = train("3", {"data.max_damaged=0.1", "launch.ranks=3"});
  for (const char* file : {"val/c/2.png", "train/a/1.png", "train/c/5.png"}) {
    EXPECT_EQ(occurrences(exit.err, file), 1) << exit;
  }
  EXPECT_EQ(rows("3", "eval").back().at("damaged"), 1);
  EXPECT_EQ(rows("3", "eval").back().at("images"), 8);

  const Exit alone = keel(training("strict-1"));
  const Exit shared = keel(training("strict-3") + Words{"launch.ranks=3"});
  for (const Exit& each : {alone, shared}) {
    EXPECT_TRUE(fails_with(each, 1, {"error: 2 of 42 training images cannot be read"}));
  }
  EXPECT_EQ(run("strict-3").list_checkpoints().at(0).filename(), run("strict-1").list_checkpoints().at(0).filename());
}

TEST_F(RankResults, SkipAnUpdateOnAllRanksForANanOnOne) {
  const Words odd{"model.arch=odd", "launch.ranks=2", "train.checkpoint_every=1"};
  use_odd_program({{"fault", "nan"}, {"rank", 1}, {"pass", 3}, {"last", 3}});
  EXPECT_EQ(occurrences(train("once", odd).err, "warning: step 3: the gradient of head is not finite"), 1);
  EXPECT_TRUE(rows("once", "train").back().at("loss").is_number());

  use_odd_program({{"fault", "nan"}, {"rank", 1}, {"pass", 3}});
  EXPECT_TRUE(
      fails_with(keel(training("always") + odd), 1, {"error: step 7: the gradient of head", "5 skipped updates"}));
  EXPECT_EQ(run("always").list_checkpoints().at(0), run("always").checkpoint(2));
}

}  // namespace
}  // namespace keel::test

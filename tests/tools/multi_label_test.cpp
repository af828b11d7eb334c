// Several labels for an image, and balanced sampling, through every command.
#include <set>

#include "core/random.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/trees.h"

namespace keel::test {
namespace {

/// Each of the colours blue, green and red is a label of the images that are bright in it.
class MultiLabel : public DataTree {
 protected:
  MultiLabel() { folder.write("small.yaml", contents(folder / "small.yaml") + "data.empty_cells: no_class\n"); }

  static inline const Words kColours{"red", "green", "blue"};
  static inline const Words kLearning{
      "train.steps=120",           "train.batch_size=8",     "optimizer.lr=5e-3", "optimizer.lr_reference_batch=null",
      "augment.rand_augment=none", "augment.color_jitter=0", "augment.erase=0"};

  /// The bits of an image's number are its colours.
  static Words colours_of(int number) {
    Words colours;
    for (int c = 0; c < 3; ++c) {
      if (((number >> c) & 1) != 0) colours.push_back(kColours[c]);
    }
    return colours;
  }

  void add_coloured(const std::string& split, int count) const {
    std::string rows = "file,tags\n";
    for (int number = 0; number < count; ++number) {
      const std::string name = split + std::to_string(number) + ".png";
      data::Image image = noise_image({.height = 8, .width = 8}, hash_text(0, name));
      for (std::size_t at = 0; at < image.pixels.size(); ++at) {
        image.pixels[at] = (image.pixels[at] / 4) + (((number >> (at % 3)) & 1) * 190);
      }
      add_file((fs::path(split) / name).string(), encoded(image, ".png"));
      rows += name + ",";
      for (const std::string& colour : colours_of(number)) rows += colour + " ";
      rows += "\n";
    }
    add_file(split + ".csv", rows);
  }
  void add_both_splits() const {
    add_coloured("train", 32);
    add_coloured("val", 8);
  }

  [[nodiscard]] nlohmann::json one_row(const Words& arguments) const {
    return json_lines(succeed(arguments + Words{"--json"}).out).at(0);
  }
  [[nodiscard]] std::set<std::string> predicted(const Words& arguments) const {
    std::set<std::string> labels;
    const nlohmann::json row = one_row(Words{"predict"} + arguments);
    for (const nlohmann::json& label : row.at("labels")) labels.insert(label.at("label").get<std::string>());
    return labels;
  }
};

TEST_F(MultiLabel, IsLearntUnderMixingScoredByMapAndPredictedAboveAThreshold) {
  add_both_splits();
  EXPECT_TRUE(stops_with({"4 of the 32 images", "data.empty_cells=no_class"}, {"data.empty_cells=missing"}));
  EXPECT_THAT(train("run", kLearning).err, says("several labels for an image: 1.50 on average", "none for 4", "mAP"));
  const nlohmann::json score = one_row({"eval", "run"});
  EXPECT_EQ(score.at("map"), 100);
  EXPECT_EQ(score.at("macro_f1"), 100);
  EXPECT_NEAR(score.at("loss"), rows("run", "eval").back().at("loss"), 1e-6);
  EXPECT_FALSE(score.contains("top1"));
  EXPECT_EQ(one_row({"eval", "run", "--best"}).at("map"), 100);
  // Every class is predicted for every image, and half of those are right.
  const nlohmann::json lenient = one_row({"eval", "run", "--threshold", "1e-9", "--per-class", "classes.csv"});
  EXPECT_NEAR(lenient.at("micro_f1"), 200.0 / 3, 1e-9);
  EXPECT_THAT(contents(folder / "classes.csv"), says("0,\"blue\",4,8,4,50.0000,100.0000,66.6667,100.0000\n"));
  EXPECT_TRUE(fails_with(keel({"eval", "run", "--confusion", "c.csv"}), 2, {"several labels", "--per-class"}));

  EXPECT_EQ(predicted({"run", "set/val/val5.png", "--top", "1"}), (std::set<std::string>{"red", "blue"}));
  EXPECT_THAT(succeed({"predict", "run", "set/val/val0.png"}).out, says("no label reaches 50%"));
  EXPECT_EQ(predicted({"run", "set/val/val0.png", "--threshold", "1e-9"}).size(), 3U);
  for (const Words& out : {Words{"w.pth"}, Words{"timm"}, Words{"hf", "--for", "transformers"}}) {
    succeed(Words{"export", "run", "--out"} + out);
    EXPECT_EQ(predicted({out.front(), "set/val/val6.png"}), (std::set<std::string>{"green", "blue"})) << out.front();
  }
}

TEST_F(MultiLabel, WithBalanceResumesToTheSameBitsAndAgreesAcrossRanks) {
  add_coloured("train", 13);
  add_coloured("val", 8);
  const Words settings{"data.balance=true", "train.steps=6", "train.batch_size=5", "train.log_every=1"};
  train("whole", settings);
  train("parts", settings + Words{"train.stop_after=3"});
  succeed({"train", "parts/config.yaml", "train.stop_after=null"});
  expect_same_run("parts", "whole");

  train("ranks", settings + Words{"launch.ranks=3"});
  const nlohmann::json shared = rows("ranks", "eval").back(), alone = rows("whole", "eval").back();
  for (const char* key : {"map", "macro_f1", "micro_f1", "loss"}) {
    EXPECT_NEAR(shared.at(key), alone.at(key), 1e-4) << key;
  }

  train("plain", settings + Words{"data.balance=false"});
  EXPECT_NE(rows("plain", "train").front().at("loss"), rows("whole", "train").front().at("loss"));
}

TEST_F(MultiLabel, RoboflowsColumnsAreSingleLabelsWhileEachRowHasOne) {
  add_images("train/{1,2,3}.jpg valid/{4,5}.jpg");
  const std::string header = "filename, cat, dog, fox\n";
  add_file("train/_classes.csv", header + lines("1.jpg,1,0,0 2.jpg,0,1,0 3.jpg,0,1,0"));
  add_file("valid/_classes.csv", header + lines("4.jpg,1,0,0 5.jpg,0,1,0"));
  const std::string single = train_once();
  EXPECT_TRUE(rows(single, "eval").back().contains("balanced_accuracy"));
  EXPECT_TRUE(fails_with(keel({"predict", single, "set/train/1.jpg", "--threshold", "0.3"}), 2, {"one label"}));

  add_file("valid/_classes.csv", header + lines("4.jpg,1,0,1 5.jpg,0,0,0"));
  EXPECT_EQ(balance(), (Balance{{"cat", {1, 1}}, {"dog", {2, 0}}, {"fox", {0, 1}}}));
  EXPECT_TRUE(rows(train_once(), "eval").back().contains("map"));
  EXPECT_TRUE(fails_with(keel({"eval", single}), 2, {"one label", "model.multi_label=true"}));
  EXPECT_TRUE(stops_with({"model.multi_label is false", "several labels"}, {"model.multi_label=false"}));
}

TEST_F(MultiLabel, ASmallSplitIsReadAsTheLargeOneAndPacksAndIndicesKeepTheLabels) {
  add_coloured("train", 16);
  add_coloured("val", 4);  // by itself, "red green" could be a name
  const Balance expected{{"blue", {8, 0}}, {"green", {8, 2}}, {"red", {8, 2}}};
  EXPECT_EQ(balance({"data.index_folder=index"}), expected);
  const nlohmann::json score = one_row({"eval", "run1"});  // from the cached index
  EXPECT_NEAR(score.at("loss"), rows("run1", "eval").back().at("loss"), 1e-6);
  EXPECT_THAT(succeed({"data", "preview", "small.yaml", "--out", "p.png", "--json"}).out, says("green|red"));
  succeed({"data", "pack", "small.yaml", "--out", "pack"});
  EXPECT_EQ(balance({"data.root=pack"}), expected);
  EXPECT_EQ(one_row({"eval", "run1", "data.root=pack"}), score);
}

TEST_F(MultiLabel, AHoldoutLeavesEachClassATrainingImageAndIsNotScoredTwice) {
  // Each of the pairs would be held out for the class that has no validation image yet.
  std::string table = "file,tags\n";
  for (int i = 0; i < 12; ++i) {
    add_images(std::to_string(i) + ".png");
    table += std::to_string(i) + ".png,c" + std::to_string(i / 2) + "|own" + std::to_string(i) + "\n";
  }
  add_images("{x,y,z}.png");
  add_file("labels.csv", table + lines("{x,y,z}.png,plain"));
  for (const auto& [name, sides] : balance({"data.label_separator=|"})) EXPECT_GT(sides.first, 0) << name;
  EXPECT_EQ(one_row({"eval", "run1"}).at("images"), rows("run1", "eval").back().at("images"));
}

TEST_F(MultiLabel, StartsANewHeadWellAndIsDistilledButNotProbed) {
  add_both_splits();
  train("teacher", kLearning);
  EXPECT_TRUE(fails_with(keel({"eval", "teacher", "--knn"}), 2, {"several labels", "train.freeze_backbone"}));
  const Words distil{"distill", "small.yaml", "distill.teacher=teacher"};
  const Words by_logits = distil + Words{"distill.method=logits", "output=logits"};
  EXPECT_TRUE(fails_with(keel(by_logits + Words{"distill.temperature=2"}), 2, {"several labels"}));
  succeed(by_logits + kLearning + Words{"distill.label_weight=0.5"});
  EXPECT_EQ(rows("logits", "eval").back().at("map"), 100);
  EXPECT_THAT(succeed(distil + Words{"distill.method=features", "output=features"}).err, says("is not evaluated"));

  train("head", {"model.weights=features", "train.freeze_backbone=true", "train.batch_size=32"});
  EXPECT_EQ(rows("head", "eval").back().at("macro_f1"), 100);
  // Weights that gave several labels learn one from data that has one.
  add_images("other/{a,b}/{1,2,3}.png");
  train("single", {"model.weights=teacher", "data.root=set/other"});
  EXPECT_TRUE(rows("single", "eval").back().contains("top1"));
}

}  // namespace
}  // namespace keel::test

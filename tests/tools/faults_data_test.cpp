// Data sets that invite a wrong reading, and scores that could be of images that were trained on.
#include <set>

#include "support/images.h"
#include "support/messages.h"
#include "support/trees.h"

namespace keel::test {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

class FaultsData : public DataTree {
 protected:
  /// `count` images, from the number `first` on.
  void add_class(const std::string& name, int count, int first = 0) const {
    for (int i = first; i < first + count; ++i) add_images(name + "/" + std::to_string(i) + ".png");
  }
  /// An image and a row of labels.csv for each label.
  void add_labelled(const std::string& labels, const std::string& header = "file,label\n") const {
    std::string rows = header;
    int number = 0;
    for (const std::string& label : expanded(labels)) {
      const std::string name = std::to_string(++number) + ".png";
      add_images(name);
      rows.append(name).append(",").append(label).append("\n");
    }
    add_file("labels.csv", rows);
  }
  [[nodiscard]] std::int64_t scored(const Words& arguments) const {
    const std::vector<nlohmann::json> scores = json_lines(succeed(Words{"eval", "--json"} + arguments).out);
    return scores.empty() ? -1 : scores.front().at("images").get<std::int64_t>();
  }
  /// The files whose bytes a pack puts among its validation images.
  [[nodiscard]] std::set<std::string> held_out() const {
    fs::remove_all(folder / "pack");
    succeed({"data", "pack", "small.yaml", "--out", "pack"});
    const std::string shard = contents(folder / "pack/val-000000.tar");
    std::set<std::string> held;
    for (const auto& [name, bytes] : members_of(folder / "set")) {
      if (shard.find(bytes) != std::string::npos) held.insert(bytes);
    }
    return held;
  }
};

TEST_F(FaultsData, KagglesFoldersTakeTheirLabelsFromTheTable) {
  add_images("train_images/000{5,6,7,8}.jpg test_images/000{5,9}.jpg");
  add_file("train.csv", lines("000{5,7},cat 000{6,8},dog"));
  EXPECT_EQ(held_out_classes(), (Sizes{{"cat", 2}, {"dog", 2}}));
  EXPECT_THAT(train("again").err,
              says("train_images, labelled by", "train.csv", "classes: cat (1), dog (1)", "ignoring 2 test images"));
}

TEST_F(FaultsData, ALoneWrapperIsLookedThroughAndOneClassIsRefused) {
  add_images("PetImages/Cat/{1,2,3}.jpg");
  EXPECT_TRUE(stops_with({"one class, Cat"}));
  add_images("PetImages/Dog/{1,2}.jpg");
  add_file("docs/readme.pdf");
  EXPECT_EQ(held_out_classes(), (Sizes{{"Cat", 3}, {"Dog", 2}}));
}

TEST_F(FaultsData, SplitsAreFoundUnderLongerNamesAndWrappers) {
  add_images("seg_train/seg_train/{forest,sea}/{1,2}.jpg seg_test/seg_test/{forest,sea}/3.jpg seg_pred/seg_pred/4.jpg");
  EXPECT_EQ(balance(), (Balance{{"forest", {2, 1}}, {"sea", {2, 1}}}));
}

TEST_F(FaultsData, FoldersOfFoldersStopWithTheSettingForEachLevel) {
  add_images("{a/airfield,a/alley,b/bar,b/beach}/{1,2}.jpg");
  EXPECT_TRUE(stops_with({"2 classes (a, b)", "4 classes (airfield", "data.class_level=1", "data.class_level=2"}));
  EXPECT_EQ(held_out_classes({"data.class_level=1"}), (Sizes{{"a", 4}, {"b", 4}}));
  EXPECT_EQ(scored({train_once({"data.class_level=2"})}), 4);
}

TEST_F(FaultsData, SplitsInsideTheClassesAreTheSplits) {
  add_images("{cat,dog}/train/{1,2,3}.jpg {cat,dog}/val/{1,2}.jpg");
  EXPECT_EQ(balance(), (Balance{{"cat", {3, 2}}, {"dog", {3, 2}}}));
}

TEST_F(FaultsData, MarksOfAMissingLabelAreCountedAndNoClasses) {
  add_labelled("{cat,dog}{,,} NaN NA -1");
  EXPECT_TRUE(stops_with({"3 of the 9 images", "data.max_unlabelled=0.34", "classes.txt"}));
  EXPECT_EQ(held_out_classes({"data.max_unlabelled=0.34"}), (Sizes{{"cat", 3}, {"dog", 3}}));
  add_labelled("{1,-1}{,,} 1 1 -1");
  add_file("classes.txt", "-1\n1\n");
  EXPECT_EQ(held_out_classes(), (Sizes{{"-1", 4}, {"1", 5}}));
}

TEST_F(FaultsData, SeveralLabelsInACellAreNeitherAClassNorABox) {
  for (const std::string cell : {"3~17", "3~17~20~25~30", "cat~dog"}) {
    add_labelled("{cat,dog}{,} " + cell);
    EXPECT_TRUE(stops_with({"line 6", "several labels", "data.label_separator=space"})) << cell;
  }
}

TEST_F(FaultsData, ANameIsTheSameInEitherUnicodeForm) {
  add_images("train/{cafe\xcc\x81,tea}/{1,2}.jpg val/{the\xcc\x81,2}.jpg");
  add_file("val.csv", "th\xc3\xa9.jpg,caf\xc3\xa9\n2.jpg,tea\n");
  EXPECT_EQ(balance(), (Balance{{"cafe\xcc\x81", {2, 1}}, {"tea", {2, 1}}}));
}

TEST_F(FaultsData, ASlipOfCaseIsTheSameClassAndOtherNearDuplicatesStop) {
  add_labelled("cat{,,,} Cat dog{,}");
  EXPECT_EQ(held_out_classes(), (Sizes{{"cat", 5}, {"dog", 2}}));
  add_labelled("cat{,,,} ｃａｔ dog{,}");
  EXPECT_EQ(held_out_classes(), (Sizes{{"cat", 5}, {"dog", 2}}));
  add_labelled("cat{,,,} cat. dog{,}");
  EXPECT_TRUE(stops_with({"line 6", "'cat.'", "'cat'"}));
}

TEST_F(FaultsData, AnEmptyColumnOfASpreadsheetIsNothing) {
  add_labelled(",{cat,dog}{,},,", "file,Unnamed: 1,animal,notes,\n");
  EXPECT_EQ(held_out_classes(), (Sizes{{"cat", 2}, {"dog", 2}}));
}

TEST_F(FaultsData, KeysThatRecurInATarAreSamplesOfTheirOwn) {
  Members members;
  for (const std::string label : {"0", "1"}) {
    for (const std::string key : {"0001", "0002"}) {
      members.insert(members.end(), {{key + ".jpg", image_for(key + label)}, {key + ".cls", label}});
    }
  }
  add_file("data.tar", tar_bytes(members));
  EXPECT_EQ(held_out_classes(), (Sizes{{"0", 2}, {"1", 2}}));
}

TEST_F(FaultsData, AKeyEndsAtItsFirstDot) {
  Members members;
  for (const std::string key : {"w", "x", "y", "z"}) {
    members.insert(members.end(), {{key + ".input.jpg", image_for(key)}, {key + ".output.cls", key < "y" ? "0" : "1"}});
  }
  add_file("data.tar", tar_bytes(members));
  EXPECT_EQ(held_out_classes(), (Sizes{{"0", 2}, {"1", 2}}));
}

TEST_F(FaultsData, ShardsWithoutClassesAreUnlabelledImages) {
  for (const std::string shard : {"0", "1"}) {
    add_file(shard + ".tar", tar_bytes({{"a.jpg", image_for("a" + shard)}, {"b.jpg", image_for("b" + shard)}}));
  }
  EXPECT_TRUE(stops_with({"no label file"}));
  EXPECT_THAT(succeed({"data", "check", "small.yaml"}).out, says("0 classes, 4 training images"));
}

TEST_F(FaultsData, FreeTextInATableFollowsTheRulesOfCsv) {
  add_images("{1,2,3,4}.png");
  add_file("labels.csv",
           "notes,file,label\n"
           "blurred; as in 2.png; dark,1.png,cat\n"
           "\"two lines;\nsee 4.png, too\",2.png,cat\n"
           ",3.png,dog\n"
           "\"\"\"good\"\"\",4.png,dog\n");
  EXPECT_EQ(held_out_classes(), (Sizes{{"cat", 2}, {"dog", 2}}));
}

TEST_F(FaultsData, AMissingShardStopsTheRun) {
  for (const std::string shard : {"0", "1", "3"}) {
    add_file(
        "train-000" + shard + ".tar",
        tar_bytes(
            {{"a.jpg", image_for("a" + shard)}, {"a.cls", "0"}, {"b.jpg", image_for("b" + shard)}, {"b.cls", "1"}}));
  }
  EXPECT_TRUE(stops_with({"1 of 4 shards", "train-0001.tar", "train-0003.tar", "data.max_unlabelled"}));
}

TEST_F(FaultsData, ALabelFileForHalfTheImagesStopsTheRun) {
  add_labelled("{cat,dog}{,}");
  add_images("{5,6,7,8}.png");
  EXPECT_TRUE(stops_with({"4 of the 8 images", "5.png", "data.max_unlabelled=0.5"}));
}

TEST_F(FaultsData, FoldersAndATableThatDisagreeStopWithTheClassesOfBoth) {
  add_images("north/{1,2}.png south/{3,4}.png");
  add_file("labels.csv", lines("{1,3}.png,cat {2,4}.png,dog"));
  EXPECT_TRUE(stops_with({"(north, south)", "(cat, dog)", "data.layout=folders", "data.layout=label_files"}));
  EXPECT_EQ(held_out_classes({"data.layout=folders"}), (Sizes{{"north", 2}, {"south", 2}}));
  EXPECT_EQ(held_out_classes({"data.layout=label_files"}), (Sizes{{"cat", 2}, {"dog", 2}}));
}

TEST_F(FaultsData, TheNumbersOfAValidationListAreThoseOfTheTrainingList) {
  add_images("train/{ant,bee}/{1,2}.png val/{5,6,7}.png");
  add_file("train.txt", lines("bee/{1,2}.png~0 ant/{1,2}.png~1"));
  add_file("val.txt", lines("{5,6}.png~0 7.png~1"));
  EXPECT_EQ(balance(), (Balance{{"ant", {2, 1}}, {"bee", {2, 2}}}));
}

TEST_F(FaultsData, AColumnOfSplitsIsFollowed) {
  add_labelled("{cat,dog},{train,train,train,val,val,test}", "file,label,split\n");
  EXPECT_EQ(balance(), (Balance{{"cat", {3, 2}}, {"dog", {3, 2}}}));
}

TEST_F(FaultsData, SplitsAreFoundInAnyColumnAndNeverPassedOver) {
  add_labelled("cat,unused {cat,dog},{Training,Training,Test}", "file,label,purpose\n");
  EXPECT_EQ(balance(), (Balance{{"cat", {2, 1}}, {"dog", {2, 1}}}));
  add_labelled("{cat,dog},{0,0,0,1}", "file,label,split\n");
  EXPECT_TRUE(stops_with({"the column 'split'", "data.val_split=holdout"}));
  add_labelled("{cat,dog},{train,train,val,later}", "file,label,split\n");
  EXPECT_TRUE(stops_with({"line 5", "2 rows in no split"}));
}

TEST_F(FaultsData, ListsDivideTheImagesWhateverTheFoldersAreCalled) {
  add_images("pets_test/{cat,dog}/{1,2,3,4}.png");
  add_file("pets_test/train_list.txt", lines("{cat,dog}/{1,2}.png"));
  add_file("pets_test/eval_list.txt", lines("{cat,dog}/{3,4}.png"));
  EXPECT_EQ(balance({"data.root=set/pets_test"}), (Balance{{"cat", {2, 2}}, {"dog", {2, 2}}}));
  add_images("other/train/{cat,dog}/{1,2,3}.png");
  add_file("other/val.txt", lines("later/cat/1.png~cat later/dog/{1,2}.png~dog"));
  EXPECT_TRUE(stops_with({"val.txt, line 1", "no image"}, {"data.root=set/other"}));
  add_images("other/later/{cat,dog}/{1,2}.png");
  EXPECT_EQ(balance({"data.root=set/other"}), (Balance{{"cat", {3, 1}}, {"dog", {3, 2}}}));
}

TEST_F(FaultsData, ACopyOfTheDataSetOrItsTestImagesAreNoClass) {
  add_images("{,cell_images/}{healthy,infected}/{1,2}.png");
  EXPECT_TRUE(stops_with({"cell_images does not look like a class"}));
  fs::remove_all(folder / "set/cell_images");
  add_images("test_images/{1,2}.png");
  EXPECT_TRUE(stops_with({"test_images does not look like a class"}));
}

TEST_F(FaultsData, MasksAreNotImagesOfTheirClass) {
  add_images("benign/{1,2,1_mask,1_mask_1,face_mask}.png malignant/{,masks/}{1,2}.png");
  EXPECT_EQ(held_out_classes(), (Sizes{{"benign", 3}, {"malignant", 2}}));
}

TEST_F(FaultsData, AListOfSomeOfTheImagesIsNotPassedOver) {
  add_images("{cat,dog}/{1,2,3,4}.png");
  add_file("train.txt", lines("{cat,dog}/{1,2}.png"));
  EXPECT_TRUE(stops_with({"8 images", "names only 4", "data.train_split"}));
  EXPECT_EQ(held_out_classes({"data.train_split=train.txt"}), (Sizes{{"cat", 2}, {"dog", 2}}));
}

TEST_F(FaultsData, PredictionsAreNotTheLabelsOfTheTestImages) {
  add_images("train/{cat,dog}/{1,2}.png test/{7,8,9}.png");
  for (const char* name : {"test_predictions.csv", "v2.csv"}) add_file(name, "id,label\n7,cat\n8,dog\n9,dog\n");
  add_file("test.csv", "filename,patient\n7.png,0\n8.png,1\n9.png,1\n");
  EXPECT_EQ(held_out_classes(), (Sizes{{"cat", 2}, {"dog", 2}}));
  EXPECT_EQ(balance({"data.labels=set/v2.csv"}), (Balance{{"cat", {2, 1}}, {"dog", {2, 2}}}));
}

TEST_F(FaultsData, EveryClassIsValidated) {
  add_class("a", 36);
  add_class("b", 17);
  add_class("c", 7);
  add_class("d", 2);
  EXPECT_EQ(held_out_classes(), (Sizes{{"a", 36}, {"b", 17}, {"c", 7}, {"d", 2}}));
}

TEST_F(FaultsData, CopiesOfTrainingImagesAreLeftOutOfTheScore) {
  add_images("train/{a,b}/{1,2}.png");
  fs::create_directory_symlink("train", folder / "set/val");
  EXPECT_TRUE(stops_with({"all 4 images", "are training images"}));
  fs::remove(folder / "set/val");
  fs::copy(folder / "set/train", folder / "set/val", fs::copy_options::recursive);
  add_images("val/a/new.png");
  const Exit check = keel({"data", "check", "small.yaml"});
  EXPECT_EQ(check.status, 1);
  EXPECT_THAT(check.out, says("val/b/2.png is a training image too", "4 problems"));
  EXPECT_THAT(train("run").err, says("leaving 4 of the 5 images"));
  EXPECT_EQ(rows("run", "eval").back().at("images"), 1);
  EXPECT_EQ(scored({"run"}), 1);
  EXPECT_EQ(scored({"run", "--knn"}), 1);
  EXPECT_EQ(scored({"run", "data.score_seen=true"}), 5);
}

TEST_F(FaultsData, OnlyImagesThatTheWeightsNeverSawAreScored) {
  add_class("a", 20);
  add_class("b", 20);
  const std::string weights = train_once();
  const std::int64_t held = rows(weights, "eval").back().at("images");
  add_images("a/new.png");
  EXPECT_EQ(scored({weights}), held + 1);
  for (int i = 0; i < 20; ++i) {
    fs::rename(folder / "set/b" / (std::to_string(i) + ".png"),
               folder / "set/b" / ("x" + std::to_string(7 * i) + ".png"));
  }
  for (const char* file : {"weights.safetensors", "weights.pth"}) {
    succeed({"export", weights, "--out", file});
    EXPECT_EQ(scored({file, "data.root=set"}), held + 1);
  }
  const std::string more = train_once({"model.weights=" + weights, "data.holdout=0.9"});
  EXPECT_THAT(rows(more, "eval").back().at("images").get<std::int64_t>(), testing::AnyOf(held, held + 1));
}

TEST_F(FaultsData, AnImageThatAPackHasShrunkIsStillThatImage) {
  add_class("a", 10);
  add_class("b", 10);
  succeed({"data", "pack", "small.yaml", "--out", "pack", "--shorter-side", "4"});
  const std::string weights = train_once({"data.root=pack"});
  EXPECT_EQ(scored({weights, "data.root=set"}), rows(weights, "eval").back().at("images"));
}

TEST_F(FaultsData, AnImageKeepsItsSideAndItsCopiesShareIt) {
  add_class("a", 60);
  add_class("b", 60);
  const std::set<std::string> before = held_out();
  add_class("a", 30, 100);
  for (int i = 0; i < 60; ++i) {
    add_file("b/copy" + std::to_string(i) + ".png", image_for("b/" + std::to_string(i) + ".png"));
  }
  std::set<std::string> after = held_out();
  for (int i = 100; i < 130; ++i) after.erase(image_for("a/" + std::to_string(i) + ".png"));
  EXPECT_TRUE(after == before);
  const std::string trained_on = contents(folder / "pack/train-000000.tar");
  for (const std::string& bytes : after) EXPECT_EQ(trained_on.find(bytes), std::string::npos);
}

TEST_F(FaultsData, OtherImagesUnderTheSameNamesAreOtherData) {
  add_images("{a,b}/{1,2,3}.png");
  train("run");
  for (const std::string& name : expanded("{a,b}/{1,2,3}.png")) add_file(name, image_for("other " + name));
  EXPECT_TRUE(fails_with(keel(training("run")), 2, {"other training images"}));
}

}  // namespace
}  // namespace keel::test

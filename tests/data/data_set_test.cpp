#include "data/data_set.h"

#include "support/images.h"
#include "support/messages.h"

namespace keel::test {
namespace {

using testing::ElementsAre;

std::vector<std::int64_t> labels_of(const data::Source& source) {
  std::vector<std::int64_t> labels(source.size());
  for (std::int64_t i = 0; i < source.size(); ++i) labels[i] = source.label(i);
  return labels;
}

class DataSet : public testing::Test {
 protected:
  [[nodiscard]] config::Config config(const std::string& extra = "model.classes=null") const {
    return config::Config({}, {"data.root=" + folder.path().string(), extra});
  }
  [[nodiscard]] data::TrainingData open() const { return data::open_for_training(config()); }
  [[nodiscard]] std::string refusal() const {
    return error_of([&] { return open(); });
  }

  TempFolder folder;
};

TEST_F(DataSet, NumbersTheValidationClassesAsTrainingDoes) {
  write_classes(folder, "train", {"a", "b", "c"}, 2);
  write_classes(folder, "val", {"a", "c"}, 1);
  const data::TrainingData data = open();
  EXPECT_THAT(data.class_names, ElementsAre("a", "b", "c"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(0, 0, 1, 1, 2, 2));
  EXPECT_THAT(labels_of(*data.validation), ElementsAre(0, 2));
  EXPECT_THAT(labels_of(*data::open_for_evaluation(config("model.classes=3"), {}, "").images), ElementsAre(0, 2));
  EXPECT_THAT(labels_of(*data::open_for_evaluation(config(), {"c", "x", "a"}, "").images), ElementsAre(2, 0));
}

TEST_F(DataSet, RefusesClassesThatTrainingOrTheWeightsLack) {
  write_classes(folder, "train", {"1", "2"}, 1);
  write_classes(folder, "val", {"1", "10"}, 1);
  EXPECT_THAT(refusal(), says("1 class that the training set does not have: 10"));
  EXPECT_THAT(error_of([&] { data::open_for_evaluation(config(), {"cat", "dog"}, ""); }), says("1, 10", "cat, dog"));
  EXPECT_THAT(error_of([&] { data::open_for_evaluation(config("model.classes=10"), {}, ""); }),
              says("10 classes", "the data has 2"));
}

TEST_F(DataSet, SkipsLeftoversInSilenceAndReportsOtherFiles) {
  for (const char* name : {"a/x.JPEG", "a/deep/y.Jpg", "é b/z z.png", "a/._x.jpg", "a/.DS_Store", "a/Thumbs.db",
                           ".ipynb_checkpoints/x.jpg", "__MACOSX/a/x.jpg", "a/notes.txt"}) {
    folder.write(fs::path("train") / name, "");
  }
  data::TrainingData data;
  EXPECT_THAT(log_of([&] { data = open(); }), says("skipped 1 entry", "notes.txt"));
  EXPECT_THAT(data.class_names, ElementsAre("a", "é b"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(0, 0, 1));
}

TEST_F(DataSet, FollowsLinksAndSurvivesLoopsAndDeadOnes) {
  const TempFolder elsewhere;
  write_classes(elsewhere, "", {"x"}, 2);
  write_classes(folder, "train", {"a"}, 1);
  fs::create_symlink(elsewhere / "x/0.png", folder / "train/a/linked.png");
  fs::create_directory_symlink(elsewhere / "x", folder / "train/b");
  fs::create_directory_symlink(folder.path(), folder / "train/a/loop");
  fs::create_symlink(folder / "absent", folder / "train/a/dead.png");
  EXPECT_THAT(labels_of(*open().train), ElementsAre(0, 0, 1, 1));
}

TEST_F(DataSet, HoldsOutAShareOfEachClassAndEvaluatesOnThatAgain) {
  write_classes(folder, "", {"bus", "train"}, 20);
  const data::TrainingData data = open();
  EXPECT_EQ(data.train->size(), 36);
  ASSERT_THAT(labels_of(*data.validation), ElementsAre(0, 0, 1, 1));
  const auto again = data::open_for_evaluation(config("data.holdout=0.5"), data.class_names, data.fingerprint).images;
  ASSERT_EQ(again->size(), 4);
  for (std::int64_t held = 0; held < 4; ++held) {
    const data::Image image = data.validation->load(held);
    EXPECT_EQ(again->load(held), image);
    for (std::int64_t i = 0; i < data.train->size(); ++i) EXPECT_NE(data.train->load(i), image);
  }
  EXPECT_EQ(data::open_for_evaluation(config(), data.class_names, "other images").images->size(), 40);
  fs::remove(folder / "bus/0.png");
  EXPECT_THAT(log_of([&] { data::open_for_evaluation(config(), data.class_names, data.fingerprint); }),
              says("warning", "accuracy is too high"));
}

TEST_F(DataSet, WarnsOfEvaluatingOnTrainingImagesAndOfASplitWithAnUnknownName) {
  write_classes(folder, "train", {"a", "b"}, 2);
  write_classes(folder, "eval", {"a", "b"}, 1);
  EXPECT_THAT(log_of([&] { return open(); }), says("ignoring eval", "named val"));
  fs::rename(folder / "eval", folder / "val");
  const data::TrainingData data = open();
  const config::Config part = config("data.root=" + (folder / "train").string());
  EXPECT_THAT(log_of([&] { data::open_for_evaluation(part, data.class_names, data.fingerprint); }),
              says("this is training accuracy"));
}

TEST_F(DataSet, HasAFingerprintThatFollowsItsFilesButNotItsPlace) {
  const TempFolder copy;
  write_classes(copy, "train", {"a", "b"}, 2);
  write_classes(folder, "train", {"a", "b"}, 2);
  const std::string original = data::open_for_training(config("data.root=" + copy.path().string())).fingerprint;
  EXPECT_EQ(open().fingerprint, original);
  fs::rename(folder / "train/a/1.png", folder / "train/b/2.png");
  EXPECT_NE(open().fingerprint, original);
}

TEST_F(DataSet, SaysWhatIsWrongWithItsFolder) {
  EXPECT_THAT(error_of([] { data::open_for_training(config::Config()); }), says("data.root is not set"));
  EXPECT_THAT(refusal(), says("holds no images", "Give each class a folder"));
  write_classes(folder, "val", {"a"}, 1);
  EXPECT_THAT(refusal(), says("no training images"));
  write_classes(folder, "train", {"a"}, 1);
  fs::rename(folder / "val/a/0.png", folder / "val/0.png");
  fs::remove(folder / "val/a");
  EXPECT_THAT(refusal(), says("val has images, but none in a class folder"));
}

}  // namespace
}  // namespace keel::test

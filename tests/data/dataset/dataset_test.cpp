#include "data/dataset/dataset.h"

#include "data/dataset/fingerprint.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

using testing::ElementsAre;

std::vector<std::int64_t> labels_of(const data::Source& source) {
  std::vector<std::int64_t> labels(source.size());
  for (std::int64_t i = 0; i < source.size(); ++i) labels[i] = source.label(i);
  return labels;
}

std::vector<std::string> names_of(const data::Source& source) {
  std::vector<std::string> names(source.size());
  for (std::int64_t i = 0; i < source.size(); ++i) names[i] = source.name(i);
  return names;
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
  EXPECT_THAT(labels_of(*data::open_for_training(config("data.holdout=0")).train), ElementsAre(0, 0, 1, 1));
}

TEST_F(DataSet, HoldsOutAboutItsShareAndEvaluatesOnThatAgain) {
  write_classes(folder, "", {"bus", "train"}, 200);
  const data::TrainingData data = open();
  EXPECT_NEAR(static_cast<double>(data.validation->size()), 40, 18);  // three deviations of a binomial
  EXPECT_EQ(data.train->size() + data.validation->size(), 400);
  const auto again = data::open_for_evaluation(config("data.holdout=0.5"), data.class_names, data.fingerprint).images;
  EXPECT_EQ(names_of(*again), names_of(*data.validation));
  EXPECT_EQ(data::open_for_evaluation(config(), data.class_names, "").images->size(), 400);
  EXPECT_EQ(data::open_for_training(config(), {data.fingerprint, data.class_names, true}).fingerprint,
            data.fingerprint);
}

TEST_F(DataSet, NeverValidatesAClassOnAnImageThatTheWeightsHaveSeen) {
  write_classes(folder, "", {"a", "b"}, 3);
  const data::TrainingData first = data::open_for_training(config("data.holdout=0.001"));
  ASSERT_THAT(labels_of(*first.validation), ElementsAre(0, 1));
  fs::remove(first.validation->name(0));
  write_classes(folder, "", {"b"}, 30);
  const data::TrainingData next = data::open_for_training(config("data.holdout=0.001"), {first.fingerprint});
  EXPECT_THAT(names_of(*next.validation), ElementsAre(first.validation->name(1)));
}

TEST_F(DataSet, KeepsTheHoldoutOfWeightsThatKnowOnlyNames) {
  write_classes(folder, "", {"a", "b"}, 10);
  folder.write("notes/todo.md", "");
  // As the release of format 1 recorded and divided these files.
  const data::Provenance stored{"1bc1c55e3215cc7c-holdout-0.2", {"a", "b", "notes"}, true};
  const std::vector<std::string> held{"a/0.png", "a/8.png", "b/6.png", "b/8.png"};
  const auto below_root = [&](const data::Source& images) {
    std::vector<std::string> names = names_of(images);
    for (std::string& name : names) name.erase(0, folder.path().string().size() + 1);
    return names;
  };
  const data::TrainingData resumed = data::open_for_training(config("data.holdout=0.2"), stored);
  EXPECT_EQ(resumed.fingerprint, stored.trained_on);
  EXPECT_EQ(resumed.class_names, stored.class_names);
  EXPECT_EQ(below_root(*resumed.validation), held);
  EXPECT_EQ(below_root(*data::open_for_training(config(), {stored.trained_on, stored.class_names}).validation), held);
  EXPECT_EQ(below_root(*data::open_for_evaluation(config(), stored.class_names, stored.trained_on).images), held);
  fs::remove(folder / "a/0.png");
  EXPECT_THAT(error_of([&] { data::open_for_evaluation(config(), stored.class_names, stored.trained_on); }),
              says("only by name", "data.score_seen=true"));
}

TEST_F(DataSet, RefusesToScoreTheTrainingSplitButKeepsACopyUnderAnotherClass) {
  write_classes(folder, "train", {"a", "b"}, 2);
  write_classes(folder, "dev", {"a", "b"}, 20);
  fs::copy_file(folder / "train/a/0.png", folder / "dev/b/copy.png");
  const data::TrainingData data = open();
  EXPECT_EQ(data.validation->size(), 41);
  const config::Config part = config("data.root=" + (folder / "train").string());
  EXPECT_THAT(error_of([&] { data::open_for_evaluation(part, data.class_names, data.fingerprint); }),
              says("all 4 images", "data.score_seen=true"));
}

/// Only their digests are read.
class ManyImages final : public data::Source {
 public:
  ManyImages(std::int64_t first, std::int64_t count) : first_(first), count_(count) {}

  [[nodiscard]] std::int64_t size() const override { return count_; }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return (first_ + index) % 2; }
  [[nodiscard]] data::LazyImage open(std::int64_t /*index*/) const override { return data::LazyImage(data::Image()); }
  [[nodiscard]] std::uint64_t digest(std::int64_t index) const override { return make_key(first_ + index); }

 private:
  std::int64_t first_;
  std::int64_t count_;
};

TEST(TrainingDigests, OfALargeDataSetAreASampleThatStillTellsWhichWereHeldOut) {
  const auto many = [](std::int64_t first, std::int64_t count) {
    return data::Split{.images = std::make_shared<ManyImages>(first, count), .class_names = {"a", "b"}};
  };
  const data::Split large = many(0, 300'000);
  data::TrainingDigests seen;
  const std::vector<bool> held = seen.hold_out(large, 0.1);
  seen.add(large, held, 0.1);
  seen.shrink();
  EXPECT_LT(seen.text().size(), 2'500'000U);
  const data::TrainingDigests stored = data::TrainingDigests::from_text(seen.text());
  EXPECT_FALSE(stored.is_complete());
  EXPECT_TRUE(stored.hold_out(large, 0.5) == held);
  std::vector<bool> unseen = stored.mark_seen(large);
  unseen.flip();
  EXPECT_TRUE(unseen == held);
  EXPECT_THAT(stored.mark_seen(many(300'000, 1000)), testing::Each(false));
}

TEST(TrainingDigests, AreReadBackOrRefusedAfterAnyDamage) {
  const data::Split split{.images = std::make_shared<ManyImages>(0, 6), .class_names = {"a", "b"}};
  data::TrainingDigests seen;
  seen.add(split, seen.hold_out(split, 0.1), 0.1);
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    error_of([&] {
      const std::string text = data::TrainingDigests::from_text(mutated(seen.text(), seed, ":0f-")).text();
      EXPECT_EQ(data::TrainingDigests::from_text(text).text(), text) << seed;
    });
  }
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

TEST_F(DataSet, ThatIsOpenedWithoutScoringHasTheSameImagesAndNoFingerprint) {
  write_classes(folder, "train", {"a", "b"}, 3);
  write_classes(folder, "val", {"a", "b"}, 1);
  const data::TrainingData data = data::open_without_scoring(config());
  EXPECT_EQ(names_of(*data.train), names_of(*open().train));
  EXPECT_EQ(data.fingerprint + data.validation_fingerprint, "");
}

TEST_F(DataSet, SaysWhatIsWrongWithItsFolder) {
  EXPECT_THAT(error_of([] { data::open_for_training(config::Config()); }), says("data.root is not set"));
  EXPECT_THAT(refusal(), says("holds no images", "Give each class a folder"));
  write_classes(folder, "val", {"a"}, 1);
  EXPECT_THAT(refusal(), says("no training images"));
  write_classes(folder, "train", {"a", "b"}, 1);
  fs::rename(folder / "val/a/0.png", folder / "val/0.png");
  fs::remove(folder / "val/a");
  EXPECT_THAT(refusal(), says("val has images, but none in a class folder"));
}

}  // namespace
}  // namespace keel::test

#include <spdlog/fmt/fmt.h>

#include <set>
#include <thread>

#include "core/random.h"
#include "data/data_set.h"
#include "support/archives.h"
#include "support/images.h"
#include "support/messages.h"

namespace keel::test {
namespace {

/// The classes a, b and c under plain/train and plain/val, to be stored in other ways under set/.
class Layouts : public testing::Test {
 protected:
  Layouts() {
    write_classes(folder, "plain/train", {"a", "b", "c"}, 2);
    write_classes(folder, "plain/val", {"a", "b", "c"}, 1);
    train = members_of(folder / "plain/train");
    val = members_of(folder / "plain/val");
    for (const auto& [name, bytes] : val) flat.emplace_back(fmt::format("v{}.png", name[0] - 'a'), bytes);
  }

  [[nodiscard]] config::Config config(const std::string& root, std::vector<std::string> more = {}) const {
    more.push_back("data.root=" + (folder / root).string());
    return config::Config({}, more);
  }
  [[nodiscard]] data::TrainingData open(const std::string& root = "set") const {
    return data::open_for_training(config(root));
  }
  [[nodiscard]] std::string refusal(const std::string& root = "set") const {
    return error_of([&] { return open(root); });
  }
  void unpack(const Members& members, const fs::path& into) const {
    for (const auto& [name, bytes] : members) folder.write(into / name, bytes);
  }

  /// Labels and bytes, in any order.
  static std::multiset<std::pair<std::int64_t, std::string>> samples(const data::Source& source) {
    std::multiset<std::pair<std::int64_t, std::string>> all;
    for (std::int64_t i = 0; i < source.size(); ++i) all.emplace(source.label(i), source.open(i).bytes());
    return all;
  }
  /// Also for weights that were trained on the folders.
  void expect_same_images(const std::string& root = "set") const {
    const data::TrainingData expected = open("plain");
    const data::TrainingData data = open(root);
    EXPECT_TRUE(samples(*data.train) == samples(*expected.train)) << root;
    ASSERT_NE(data.validation, nullptr);
    EXPECT_TRUE(samples(*data.validation) == samples(*expected.validation)) << root;
    const data::Split split = data::open_for_evaluation(config(root), expected.class_names, expected.fingerprint);
    EXPECT_TRUE(samples(*split.images) == samples(*expected.validation)) << root;
  }
  static std::string shard(const Members& members) {
    Members samples;
    for (const auto& [name, bytes] : members) {
      const std::string key = std::to_string(samples.size());
      samples.insert(samples.end(),
                     {{key + ".cls", std::to_string(name[0] - 'a')}, {key + ".png", bytes}, {key + ".json", "{}"}});
    }
    return tar_bytes(samples);
  }

  TempFolder folder;
  Members train;
  Members val;
  /// The validation images as v0.png, v1.png and v2.png.
  Members flat;
};

TEST_F(Layouts, OfClassFoldersKeepTheFingerprintThatStoredRunsHave) {
  std::uint64_t expected = 0;
  for (const char* name : {"a", "a b", "a/1/x.png", "a/1.png", "a b/1.png"}) expected = hash_text(expected, name);
  unpack({{"a b/1.png", ""}, {"a/1.png", ""}, {"a/1/x.png", ""}}, "set");
  folder.write("set.zip", zip_bytes(members_of(folder / "set")));
  for (const char* root : {"set", "set/", "set.zip"}) {
    EXPECT_EQ(open(root).fingerprint, fmt::format("{:016x}-holdout-0.1", expected));
  }
}

TEST_F(Layouts, OfAFlatValidationFolderTakeNamesOrNumbersFromALabelFile) {
  unpack(train, "set/train");
  unpack(flat, "set/val");
  EXPECT_THAT(refusal(), says("val has images, but none in a class folder", "LOC_val_solution.csv", "data.labels"));
  const std::string elsewhere = "data.labels=" + folder.write("mine", "v0.png,c\nv1.png,a\n").string();
  EXPECT_THAT(log_of([&] { EXPECT_EQ(data::open_for_training(config("set", {elsewhere})).validation->label(0), 2); }),
              says("skipped 1 entry", "v2.png"));
  folder.write("set/val.txt", "v1.png b\nv2.png c\nv0.png a\n");
  expect_same_images();
  folder.write("set/val.txt", "val/v1.png 1\nval/v2.png 2\nval/v0.png 0\n");
  expect_same_images();
  folder.write("set/val.txt", "v1.png 2\nv2.png 3\nv0.png 1\n");
  EXPECT_THAT(refusal(), says("class number 3", "only 3 classes", "from 0"));
  folder.write("set/val.csv", "");
  EXPECT_THAT(refusal(), says("several label files", "data.labels"));
}

TEST_F(Layouts, OfKaggleAreFoundFromAnyLevelAndInsideTheZip) {
  unpack(train, "set/ILSVRC/Data/CLS-LOC/train");
  unpack(flat, "set/ILSVRC/Data/CLS-LOC/val");
  unpack(flat, "set/ILSVRC/Data/CLS-LOC/test");
  folder.write("set/ILSVRC/Annotations/CLS-LOC/val/v0.xml", "");
  folder.write("set/ILSVRC/ImageSets/CLS-LOC/val.txt", "v0 1\n");
  folder.write("set/LOC_train_solution.csv", "ImageId,PredictionString\n0,a 1 2 3 4\n");
  folder.write("set/LOC_val_solution.csv", "ImageId,PredictionString\nv2,c 1 2 3 4 \nv0,a 1 2 3 4\nv1,b 1 2 3 4\n");
  folder.write("kaggle.zip", zip_bytes(members_of(folder / "set"), {.deflates = true}));
  for (const char* root : {"set", "set/ILSVRC", "set/ILSVRC/Data/CLS-LOC", "kaggle.zip"}) expect_same_images(root);
}

TEST_F(Layouts, OfZipsTakeTheirClassesFromMapsOrFolders) {
  folder.write("set/train.zip", zip_bytes(members_of(folder / "plain/train", "train/"), {.is_zip64 = true}));
  folder.write("set/val.zip", zip_bytes(val, {.deflates = true}));
  unpack(flat, "set/samples");
  expect_same_images();
  EXPECT_EQ(open().fingerprint, open("plain").fingerprint);

  folder.write("set/val.zip", zip_bytes(flat));
  EXPECT_THAT(refusal(), says("val.zip has images", "no label file"));
  std::string map;
  for (const auto& [name, bytes] : train) map += fmt::format("train/{}\t{}\n", name, name[0] - 'a');
  folder.write("set/train_map.txt", map);
  folder.write("set/val_map.txt", "v0.png\t0\nv1.png\t1\nv2.png\t2\n");
  expect_same_images();
  EXPECT_THAT(open().class_names, testing::ElementsAre("a", "b", "c"));
}

TEST_F(Layouts, OfOneArchiveMayHaveATopFolderAndSplits) {
  folder.write("a.zip", zip_bytes(members_of(folder / "plain")));
  folder.write("set/b.tar", tar_bytes(members_of(folder / "plain", "./top/")));
  for (const char* root : {"a.zip", "set/b.tar", "set"}) {
    expect_same_images(root);
    EXPECT_EQ(open(root).validation_fingerprint, open("plain").validation_fingerprint);
  }
  folder.write("c.zip", zip_bytes(members_of(folder / "plain/train", "photos/")));
  const auto held_out = [&](const std::string& root) {
    return samples(*data::open_for_training(config(root, {"data.holdout=0.5"})).validation);
  };
  EXPECT_TRUE(held_out("c.zip") == held_out("plain/train"));
}

TEST_F(Layouts, OfImageNetsOwnTarsAreReadInPlaceOrHalfUnpacked) {
  Members classes;
  for (const std::string name : {"c", "a", "b"}) {
    classes.emplace_back(name + ".tar", tar_bytes(members_of(folder / "plain/train" / name)));
  }
  folder.write("set/ILSVRC2012_img_train.tar", tar_bytes(classes));
  folder.write("set/ILSVRC2012_img_val.tar", tar_bytes(flat));
  folder.write("set/ILSVRC2012_devkit_t12.tar.gz", gzipped("tools"));
  folder.write("set/LOC_val_solution.csv", "ImageId,PredictionString\nv2,c 1 2 3 4\nv0,a 1 2 3 4\nv1,b 1 2 3 4\n");
  expect_same_images();
  EXPECT_EQ(open().fingerprint, open("plain").fingerprint);
  fs::remove(folder / "set/ILSVRC2012_img_train.tar");
  unpack(classes, "set/train");
  expect_same_images();
}

TEST_F(Layouts, OfShardsAreToldApartByTheirNames) {
  folder.write("set/imagenet1k-train-0000.tar", shard({train.begin(), train.begin() + 3}));
  folder.write("set/imagenet1k-train-0001.tar", shard({train.begin() + 3, train.end()}));
  folder.write("set/imagenet1k-validation-00.tar", shard(val));
  EXPECT_EQ(log_of([&] { return open(); }), "");
  expect_same_images();
  folder.write("shards.tar", tar_bytes(members_of(folder / "set")));
  expect_same_images("shards.tar");
  fs::rename(folder / "set/imagenet1k-train-0001.tar", folder / "set/imagenet1k-train-0002.tar");
  EXPECT_THAT(log_of([&] { return open(); }), says("lacks the shards between", "0000.tar", "0002.tar"));
}

TEST_F(Layouts, OfManyShardsAreReadByManyThreadsWithFewDescriptors) {
  constexpr int kShards = 200;
  for (int i = 0; i < kShards; ++i) folder.write(fmt::format("set/train-{:03}.tar", i), shard({train[i % 6]}));
  const auto descriptors = [] { return std::ssize(list_folder("/proc/self/fd")); };
  const std::int64_t before = descriptors();
  const data::Split split = data::open_unlabelled(config("set"));
  ASSERT_EQ(split.images->size(), kShards);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < kShards; ++i) EXPECT_TRUE(split.images->open(i).bytes() == train[i % 6].second);
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_LE(descriptors() - before, 64);
}

TEST_F(Layouts, OfJsonListsNameTheFilesBesideThem) {
  unpack(members_of(folder / "plain"), "set/all");
  for (const auto& [split, members] : {std::pair{"train", train}, std::pair{"val", val}}) {
    std::string list;
    for (const auto& [name, bytes] : members) list += fmt::format(R"(,["all/{}/{}", {}])", split, name, name[0] - 'a');
    folder.write(fmt::format("set/ILSVRC2011fall_whole_map_{}.txt", split), "[" + list.substr(1) + "]");
  }
  expect_same_images();
  fs::remove_all(folder / "set/all");
  EXPECT_THAT(refusal(), says("map_train.txt lists images that are not there"));
}

TEST_F(Layouts, WithNumberedClassesMeetNamedWeightsOnlyWhereThatIsUnambiguous) {
  folder.write("set/val-0.tar", shard(val));
  const auto first_label = [&](const std::vector<std::string>& weights, const std::string& root = "set") {
    return data::open_for_evaluation(config(root), weights, "").images->label(0);
  };
  EXPECT_EQ(first_label({"x", "y", "z"}), 2);
  EXPECT_EQ(first_label({"1", "2", "3"}), 2);
  EXPECT_THAT(error_of([&] { first_label({"w", "x", "y", "z"}); }), says("numbers 3 classes", "has 4", "classes.txt"));
  EXPECT_THAT(error_of([&] { first_label({"0", "1", "10", "2"}); }), says("class 2", "named 10", "classes.txt"));
  folder.write("set/classes.txt", "z\r\ny\r\nw\r\n");
  EXPECT_EQ(first_label({"w", "x", "y", "z"}), 0);
  folder.write("set/classes.txt", "0\n1\n2\n");
  EXPECT_EQ(first_label({"0", "1", "10", "2"}), 3);

  fs::remove_all(folder / "plain/val/a");
  EXPECT_THAT(log_of([&] { EXPECT_EQ(first_label({"0", "1", "2"}, "plain"), 1); }), says("only number their classes"));
}

TEST_F(Layouts, WithoutLabelsOpenForWorkThatNeedsNone) {
  unpack(flat, "set");
  EXPECT_THAT(refusal(), says("no label file"));
  folder.write("set/deep/er/x.png", flat[0].second);
  folder.write("set.zip", zip_bytes(members_of(folder / "set")));
  for (const char* root : {"set", "set.zip"}) EXPECT_EQ(data::open_unlabelled(config(root)).images->size(), 4);
  EXPECT_EQ(data::open_unlabelled(config("plain")).images->size(), 6);
}

TEST_F(Layouts, OfClassFoldersWinOverArchivesBesideThem) {
  const std::string fingerprint = open("plain/train").fingerprint;
  unpack(train, "set/train");
  folder.write("set/val.zip", zip_bytes(val));
  EXPECT_THAT(log_of([&] { EXPECT_EQ(open().fingerprint, fingerprint); }), says("ignoring val.zip"));
  folder.write("set/train/train.zip", zip_bytes(val));
  EXPECT_EQ(open("set/train").fingerprint, fingerprint);
  folder.write("only/train.tar.gz", gzipped(tar_bytes(train)));
  EXPECT_THAT(refusal("only"), says("train.tar.gz is compressed", "gzip -dc"));
}

}  // namespace
}  // namespace keel::test

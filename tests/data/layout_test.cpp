#include <spdlog/fmt/fmt.h>
#include <sys/resource.h>

#include <set>
#include <thread>

#include "core/random.h"
#include "core/text.h"
#include "data/dataset/dataset.h"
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

  /// The part of the fingerprint that the names give.
  [[nodiscard]] std::string names(const std::string& root = "set") const {
    return split(open(root).fingerprint, ' ').front();
  }

  /// Labels and bytes, in any order.
  using Samples = std::multiset<std::pair<std::int64_t, std::string>>;
  static Samples samples(const data::Source& source) {
    Samples all;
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
    EXPECT_EQ(names(root), fmt::format("{:016x}-holdout-0.1", expected));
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
  folder.write("set/val.txt", "v0.png a\nv1.png a\nv2.png c\n");
  folder.write("set/val.csv", "v0.png,a\nv1.png,c\nv2.png,c\n");
  EXPECT_THAT(refusal(), says("several label files", "data.val_split"));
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
  EXPECT_THAT(log_of([&] { return open(); }), testing::Not(says("warning")));
  expect_same_images();
  folder.write("shards.tar", tar_bytes(members_of(folder / "set")));
  expect_same_images("shards.tar");
  fs::rename(folder / "set/imagenet1k-train-0001.tar", folder / "set/imagenet1k-train-0002.tar");
  EXPECT_THAT(refusal(), says("1 of 3 shards are missing", "0000.tar", "0002.tar"));
  folder.write("half/train-00-of-04.tar", shard(train));
  EXPECT_THAT(refusal("half"), says("3 of 4 shards are missing"));
}

TEST_F(Layouts, OfManyShardsKeepThemOpenWithinHalfOfTheLimitOnOpenFiles) {
  constexpr int kShards = 200;
  for (int i = 0; i < kShards; ++i) folder.write(fmt::format("set/train-{:03}.tar", i), shard({train[i % 6]}));
  const auto descriptors = [] { return std::ssize(list_folder("/proc/self/fd")); };
  const std::int64_t before = descriptors();
  const auto kept_by_two_splits = [&](rlim_t most) {
    rlimit usual{};
    ::getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit lowered{.rlim_cur = most, .rlim_max = usual.rlim_max};
    EXPECT_EQ(::setrlimit(RLIMIT_NOFILE, &lowered), 0);
    const std::array splits{data::open_splits(config("set"), {.ignores_labels = true}).train,
                            data::open_splits(config("set"), {.ignores_labels = true}).train};
    ::setrlimit(RLIMIT_NOFILE, &usual);
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (std::size_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, images = splits.at(thread % 2).images] {
        for (int i = 0; i < kShards; ++i) EXPECT_TRUE(images->open(i).bytes() == train[i % 6].second);
      });
    }
    for (std::thread& thread : threads) thread.join();
    return descriptors() - before;
  };
  EXPECT_EQ(kept_by_two_splits(1024), 2 * kShards);
  EXPECT_EQ(kept_by_two_splits(256), 128);
  EXPECT_EQ(descriptors(), before);
}

TEST_F(Layouts, OfJsonListsNameTheFilesBesideThem) {
  unpack(members_of(folder / "plain"), "set/all");
  for (const auto& [split, members] : {std::pair{"train", train}, std::pair{"val", val}}) {
    std::string list;
    for (const auto& [name, bytes] : members) list += fmt::format(R"(,["all/{}/{}", {}])", split, name, name[0] - 'a');
    folder.write(fmt::format("set/ILSVRC2011fall_whole_map_{}.txt", split), "[" + list.substr(1) + "]");
  }
  expect_same_images();
  const config::Config labelled = config("set", {"data.labels=" + folder.write("mine", "").string()});
  EXPECT_THAT(error_of([&] { data::open_for_training(labelled); }), says("data.labels is set", "of its own"));
  unpack(val, "set/train");
  expect_same_images();
  fs::remove_all(folder / "set/all");
  EXPECT_THAT(refusal(), says("map_train.txt lists images that are not there"));
}

TEST_F(Layouts, OfClassFoldersAreNotTakenForListsByTheNameOfAFile) {
  const std::string fingerprint = open("plain/train").fingerprint;
  folder.write("plain/train/heatmap_val.txt", "[[0.5, 0.25]]");
  folder.write("plain/train/label_map_train.txt", R"([["a", 0], ["b", 1]])");
  EXPECT_EQ(open("plain/train").fingerprint, fingerprint);
}

TEST_F(Layouts, OfTwoFlatSplitsShareALabelFileOnlyIfItsRowsNameTheirSplit) {
  Members others = flat;
  for (auto& [name, bytes] : others) bytes += "other";
  unpack(others, "set/train");
  unpack(flat, "set/test");
  const auto with_labels = [&](const std::string& rows) {
    for (const std::string root : {"set/", "zips/"}) folder.write(root + "labels.csv", rows);
    folder.write("set.zip", zip_bytes(members_of(folder / "set")));
    folder.write("zips/train.zip", zip_bytes(others));
    folder.write("zips/test.zip", zip_bytes(flat));
    return std::array{"set", "set.zip", "zips"};
  };
  for (const char* root : with_labels("train/v0.png,a\ntest/v0.png,b\ntrain/v1.png,b\ntest/v2.png,a\n")) {
    const data::TrainingData data = open(root);
    const auto image = [&](int number) { return contents(folder / fmt::format("set/test/v{}.png", number)); };
    EXPECT_TRUE(samples(*data.train) == (Samples{{0, image(0) + "other"}, {1, image(1) + "other"}})) << root;
    EXPECT_TRUE(samples(*data.validation) == (Samples{{1, image(0)}, {0, image(2)}})) << root;
  }
  for (const char* root : with_labels("train/v0.png,a\ntrain/v1.png,b\n")) EXPECT_EQ(open(root).validation, nullptr);
  for (const char* root : with_labels("v0.png,a\nv1.png,b\n")) {
    EXPECT_THAT(refusal(root), says("labels.csv, line 1", "both take this file", "train.csv"));
    EXPECT_THAT(error_of([&] { data::open_for_evaluation(config(root), {"a", "b"}, ""); }), says("both take"));
  }
  fs::remove_all(folder / "set/train");
  unpack(train, "set/train");
  folder.write("zips/train.zip", zip_bytes(train));
  for (const char* root : {"set", "zips"}) EXPECT_EQ(open(root).validation->size(), 2);
}

TEST_F(Layouts, RefuseNumbersThatCouldCountTheClassFoldersInTwoWays) {
  const auto label_of_2 = [&](const std::string& pattern, int first_name, int first_number) {
    fs::remove_all(folder / "set");
    std::string rows;
    for (int i = 0; i < 12; ++i) {
      folder.write(fs::path("set/train") / fmt::format(fmt::runtime(pattern), first_name + i) / "x.png", "");
      folder.write(fmt::format("set/val/{}.png", i), "");
      rows += fmt::format("{}.png {}\n", i, first_number + i);
    }
    folder.write("set/val.txt", rows);
    const data::TrainingData data = open();
    return data.class_names.at(data.validation->label(2));
  };
  EXPECT_EQ(label_of_2("{:02}", 1, 0), "03");
  EXPECT_EQ(label_of_2("{}", 1, 1), "3");
  EXPECT_THAT(error_of([&] { label_of_2("c{}", 0, 0); }), says("class 2", "named c2", "named c10"));
  EXPECT_THAT(error_of([&] { label_of_2("{}", 1, 0); }), says("class 1", "named 2", "named 10", "classes.txt"));

  const auto evaluate = [&](const std::vector<std::string>& names) {
    return error_of([&] { data::open_for_evaluation(config("set"), names, ""); });
  };
  fs::remove_all(folder / "set/train");
  std::vector<std::string> names{"1", "10", "11", "12", "2", "3", "4", "5", "6", "7", "8", "9"};
  EXPECT_THAT(evaluate(names), says("class 1", "the model", "named 10"));
  names.emplace_back("99");
  EXPECT_THAT(evaluate(names), says("numbers 12 classes", "has 13"));
}

TEST_F(Layouts, TakeAValidationArchiveBeforeATestFolder) {
  folder.write("set/train.zip", zip_bytes(train));
  folder.write("set/val.zip", zip_bytes(val));
  unpack(train, "set/test");
  expect_same_images();
  unpack(train, "set/train");
  expect_same_images();
  fs::remove_all(folder / "set/test");
  unpack(flat, "set/test");
  expect_same_images();
}

TEST_F(Layouts, FindAFlatValidationFolderBesideAnArchiveAndRefuseADeadOne) {
  folder.write("set/train.zip", zip_bytes(train));
  folder.write("set/scripts/get.sh", "");
  fs::create_directory_symlink(folder / "disk", folder / "set/val");
  EXPECT_THAT(refusal(), says("val is a dead link"));
  unpack(flat, "disk");
  folder.write("set/val.txt", "v0.png a\nv1.png b\nv2.png c\n");
  expect_same_images();
}

TEST_F(Layouts, JoinOnlyArchivesThatArePartsOfOneSet) {
  folder.write("set/val.zip", zip_bytes(val));
  folder.write("set/train_part1.zip", zip_bytes({train.begin(), train.begin() + 3}));
  folder.write("set/train_part2.zip", zip_bytes({train.begin() + 3, train.end()}));
  expect_same_images();
  folder.write("set/train_part3.zip", zip_bytes({{"a/0.png", "another image"}}));
  EXPECT_THAT(refusal(), says("train_part2.zip:a/0.png", "train_part3.zip:a/0.png", "same name"));
  folder.write("set/train_masks.zip", zip_bytes({{"a/mask.png", ""}}));
  EXPECT_THAT(refusal(), says("several archives", "train_masks.zip", "folder named train"));
  folder.write("set/train.zip", zip_bytes(train));
  EXPECT_THAT(log_of([&] { expect_same_images(); }), says("ignoring train_masks.zip, train_part1.zip"));
}

TEST_F(Layouts, OfOneArchiveNameTheImagesOutsideItsSplits) {
  const auto zip_with = [&](Members members, const std::string& stray) {
    members.emplace_back(stray, "");
    folder.write("set.zip", zip_bytes(members));
  };
  for (const std::string stray : {"preview.png", "docs/figure.png", "top/preview.png", "top/more/a/0.png"}) {
    zip_with(members_of(folder / "plain", "top/"), stray);
    EXPECT_THAT(log_of([&] { expect_same_images("set.zip"); }), says("ignoring " + stray.substr(0, 4)));
  }
  zip_with(members_of(folder / "plain/train", "top/"), "preview.png");
  EXPECT_THAT(log_of([&] { EXPECT_EQ(open("set.zip").fingerprint, open("plain/train").fingerprint); }),
              says("skipped", "preview.png"));
  fs::rename(folder / "plain/val", folder / "plain/later");
  zip_with(members_of(folder / "plain", "top/"), "preview.png");
  EXPECT_THAT(refusal("set.zip"), says("top/later", "data.val_split="));
  EXPECT_EQ(data::open_for_training(config("set.zip", {"data.val_split=later"})).validation->size(), 3);
}

TEST_F(Layouts, StopAtFoldersThatAreNoClasses) {
  for (const std::string odd : {"test", "images", "part_2", "unlabeled"}) {
    unpack(train, odd);
    unpack(flat, fs::path(odd) / odd);
    EXPECT_THAT(refusal(odd), says("4 classes (a, b, c", odd + " does not look like a class", "data.layout=folders"));
    EXPECT_EQ(data::open_for_training(config(odd, {"data.layout=folders"})).classes, 4);
  }
  for (const char* name : {"bullet_train", "test_tube", "train", "x", "y", "z", "zz"}) {
    unpack(flat, fs::path("set") / name);
  }
  EXPECT_EQ(open().classes, 7);
}

TEST_F(Layouts, StopWhereManyImagesOrAClassCannotBeReached) {
  unpack(train, "set");
  EXPECT_EQ(open().classes, 3);
  fs::create_directory_symlink(folder / "disk", folder / "set/d");
  EXPECT_THAT(refusal(), says("d is a dead link, where a class would be"));
  fs::rename(folder / "set/d", folder / "set/a/7.png");
  fs::create_symlink(folder / "disk/8.png", folder / "set/a/8.png");
  EXPECT_THAT(refusal(), says("2 of the 8 images", "dead links"));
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
  for (const char* root : {"set", "set.zip"}) {
    EXPECT_EQ(data::open_splits(config(root), {.ignores_labels = true}).train.images->size(), 4);
  }
  EXPECT_EQ(data::open_splits(config("plain"), {.ignores_labels = true}).train.images->size(), 6);
}

TEST_F(Layouts, OfClassFoldersTakeOnlyTheArchivesOfOtherSplits) {
  const std::string fingerprint = open("plain/train").fingerprint;
  unpack(train, "set/train");
  folder.write("set/val.zip", zip_bytes(val));
  expect_same_images();
  folder.write("set/train/train.zip", zip_bytes(val));
  EXPECT_EQ(open("set/train").fingerprint, fingerprint);
}

}  // namespace
}  // namespace keel::test

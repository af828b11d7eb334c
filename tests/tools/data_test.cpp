// keel data check and keel data pack
#include <csignal>
#include <fstream>
#include <map>
#include <thread>

#include "data/commands/commands.h"
#include "data/dataset/dataset.h"
#include "data/sources/archives/tar.h"
#include "support/archives.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class DataCommand : public Workspace {
 protected:
  [[nodiscard]] config::Config config_of(const std::string& root) const {
    return config::Config({}, {"data.root=" + (folder / root).string()});
  }
  /// Enough work under slow/ to be interrupted.
  void write_slow_data() const {
    const fs::path image = folder.write("slow/a/0.png", encoded(noise_image({.height = 600, .width = 600}, 1), ".png"));
    for (int i = 1; i < 5000; ++i) fs::create_hard_link(image, folder / "slow/a" / (std::to_string(i) + ".png"));
  }
  /// Only its handler lets the program end in order.
  static void await_handler(const Process& process) {
    const std::string status = "/proc/" + std::to_string(process.pid()) + "/status";
    for (std::string word; true; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      std::ifstream stream(status);
      while (stream >> word && word != "SigCgt:") word.clear();
      ASSERT_TRUE(stream >> word);
      if ((std::stoull(word, nullptr, 16) >> (SIGTERM - 1U)) % 2 == 1) return;
    }
  }
};

using DataCheck = DataCommand;
using DataPack = DataCommand;

TEST_F(DataCheck, ListsEachProblemAndTheClassBalance) {
  EXPECT_THAT(succeed({"data", "check", "small.yaml"}).out,
              says("14 images in every class", "3 classes, 42 training images and 9 validation images: no problems"));
  folder.write("data/train/a/cut.jpg", encoded(noise_image({.height = 64, .width = 64}, 1), ".jpg").substr(0, 1500));
  folder.write("data/val/c/empty.png", "");
  folder.write("data/val/c/notes.txt", "");
  fs::create_symlink("absent.png", folder / "data/val/c/dead.png");
  const Exit text = keel({"data", "check", "small.yaml"});
  EXPECT_EQ(text.status, 1);
  EXPECT_THAT(text.out, says("cut.jpg is cut short", "empty.png is empty", "from 14 (b) to 15 (a)",
                             "dead.png is a dead link", "3 problems"));
  fs::remove(folder / "data/val/c/dead.png");

  std::string zip = zip_bytes(members_of(folder / "data"));
  zip[zip.find("val/a/0.png") + 100] ^= 1;
  folder.write("data.zip", zip);
  const nlohmann::json report = json_lines(keel({"data", "check", "data.root=data.zip", "--json"}).out).at(0);
  EXPECT_EQ(report.at("classes"), 3);
  EXPECT_EQ(report.at("train_images"), 43);
  EXPECT_EQ(report.at("val_images"), 10);
  EXPECT_EQ(report.at("skipped").size(), 1U);
  ASSERT_EQ(report.at("problems").size(), 3U);
  EXPECT_EQ(report.at("problems")[1].at("path"), (folder / "data.zip:val/a/0.png").string());
  EXPECT_THAT(report.at("problems")[1].at("cause").get<std::string>(), says("checksum"));
}

TEST_F(DataCheck, FailsOnADeadLinkWhereverItLies) {
  const auto expect_found = [&](const std::string& root) {
    const Exit exit = keel({"data", "check", "data.root=" + root});
    EXPECT_EQ(exit.status, 1) << root;
    EXPECT_THAT(exit.out, says("zz.png is a dead link", "1 problem"));
  };
  fs::create_symlink("absent.png", folder / "data/val/c/zz.png");
  expect_found("data/val/c");
  folder.write("data/val/c/labels.csv", "0.png,x\n1.png,y\n2.png,x\n");
  expect_found("data/val/c");
  for (int i = 0; i < 1000; ++i) folder.write("data/val/c/" + std::to_string(i) + ".xml", "");
  expect_found("data");
  const std::string link = with_tar_field(data::tar_record("val/c/zz.png", ""), 156, "2absent.png");
  folder.write("data.tar", link + tar_bytes(members_of(folder / "data/train", "train/")) +
                               tar_bytes(members_of(folder / "data/val/a", "val/a/")));
  expect_found("data.tar");
}

TEST_F(DataCheck, AndPackSeeDamageThatOnlyDecodingShows) {
  std::string jpeg = encoded(noise_image({.height = 64, .width = 64}, 1), ".jpg");
  jpeg.replace(jpeg.find("\xff\xc4") + 5, 16, 16, '\x7f');  // the code lengths of a Huffman table
  EXPECT_EQ(data::LazyImage(jpeg, "").size().width, 64);
  folder.write("data/val/a/bad.jpg", jpeg);
  const Exit check = keel({"data", "check", "small.yaml"});
  EXPECT_EQ(check.status, 1);
  EXPECT_THAT(check.out, says("bad.jpg is damaged"));
  EXPECT_THAT(succeed({"data", "pack", "small.yaml", "--out", "out"}).out, says("left out 1 damaged image"));
}

TEST_F(DataCheck, TakesImagesWithoutLabelsButNotASplitWithoutThem) {
  EXPECT_THAT(succeed({"data", "check", "data.root=data/val/a"}).out, says("0 classes, 3 training images"));
  fs::rename(folder / "data/val", folder / "old");
  fs::rename(folder / "old/a", folder / "data/val");
  EXPECT_TRUE(fails_with(keel({"data", "check", "small.yaml"}), 2, {"no label file"}));
}

TEST_F(DataCheck, StopsAtASignalAndSaysHowFarItGot) {
  write_slow_data();
  Process process({"data", "check", "data.root=slow"}, surroundings);
  await_handler(process);
  process.signal(SIGINT);
  const Exit exit = process.wait();
  EXPECT_EQ(exit.status, -SIGINT);
  EXPECT_THAT(exit.out, says("no problems in the first"));
}

TEST_F(DataPack, AndArchivesGiveTheSameEvaluationAsFolders) {
  train("run");
  folder.write("data.zip", zip_bytes(members_of(folder / "data"), {.deflates = true}));
  folder.write("data.tar", tar_bytes(members_of(folder / "data", "top/")));
  EXPECT_THAT(succeed({"data", "pack", "small.yaml", "--out", "shards"}).out, says("42 training images", "2 shards"));
  make_folder(folder / "bare");
  fs::copy(folder / "shards/val-000000.tar", folder / "bare");
  const std::string expected = succeed({"eval", "run", "--json"}).out;
  for (const std::string root : {"data.zip", "data.tar", "shards", "bare"}) {
    EXPECT_EQ(succeed({"eval", "run", "--json", "data.root=" + root}).out, expected) << root;
  }
  train("zipped", {"data.root=data.zip"});
  EXPECT_EQ(rows("zipped", "train"), rows("run", "train"));
}

TEST_F(DataPack, ShufflesTheOriginalBytesAndKeepsHeldOutImagesApart) {
  const data::PackReport report =
      data::pack_data(config_of("data/train"), {.folder = folder / "out", .shard_images = 10});
  EXPECT_EQ(report.manifest.train.size(), 4U);
  const data::TrainingData before = data::open_for_training(config_of("data/train"));
  const data::TrainingData after = data::open_for_training(config_of("out"));
  const auto samples = [](const data::Source& source) {
    std::vector<std::pair<std::int64_t, std::string>> all(source.size());
    for (std::int64_t i = 0; i < source.size(); ++i) all[i] = {source.label(i), source.open(i).bytes()};
    return all;
  };
  EXPECT_EQ(after.class_names, before.class_names);
  EXPECT_TRUE(samples(*after.validation) == samples(*before.validation));
  EXPECT_TRUE(std::ranges::is_permutation(samples(*after.train), samples(*before.train)));
  EXPECT_FALSE(samples(*after.train) == samples(*before.train));

  const auto refusal = [&] { return error_of([&] { data::open_for_training(config_of("out")); }); };
  fs::resize_file(folder / "out/train-000002.tar", 1024);
  EXPECT_THAT(refusal(), says("train-000002.tar is missing, or has another size"));
  fs::remove(folder / "out/train-000001.tar");
  EXPECT_THAT(refusal(), says("train-000001.tar is missing"));
  folder.write("out/keel-shards.json", R"({"version": 2})");
  EXPECT_THAT(refusal(), says("format version 2", "a later one"));
}

TEST_F(DataPack, ShrinksLargerImagesAndLeavesOutDamagedOnes) {
  folder.write("data/val/a/bad.png", "");
  const Exit exit = succeed({"data", "pack", "small.yaml", "--out", "out", "--shorter-side", "40", "--json"});
  EXPECT_THAT(exit.err, says("bad.png is empty"));
  EXPECT_EQ(json_lines(exit.out).at(0).at("damaged"), 1);
  const auto images = data::open_for_training(config_of("out")).validation;
  ASSERT_EQ(images->size(), 9);
  EXPECT_TRUE(images->open(0).bytes() == contents(folder / "data/val/a/0.png"));
  EXPECT_EQ(images->open(2).size(), (ImageSize{.height = 40, .width = 45}));
  EXPECT_THAT(images->name(2), testing::EndsWith(".jpg"));
}

TEST_F(DataPack, StopsAtMoreDamageThanTrainingWouldBear) {
  for (const char* name : {"data/train/a/bad.png", "data/train/b/bad.png"}) folder.write(name, "");
  const Words pack{"data", "pack", "small.yaml", "--out", "out"};
  EXPECT_TRUE(fails_with(keel(pack), 1, {"2 of the 44 train images", "data.max_damaged"}));
  EXPECT_TRUE(fs::is_empty(folder / "out"));
  EXPECT_THAT(succeed(pack + Words{"data.max_damaged=0.03"}).out, says("left out 2 damaged images"));
}

TEST_F(DataPack, KeepsNumberedClassesNumbered) {
  folder.write("data/val/a/labels.csv", "0.png,2\n1.png,0\n2.png,1\n");
  data::pack_data(config_of("data/val/a"), {.folder = folder / "out"});
  const auto labels = [&](const std::vector<std::string>& names) {
    const auto images = data::open_for_evaluation(config_of("out"), names, "").images;
    std::map<std::string, std::int64_t> by_bytes;
    for (std::int64_t i = 0; i < images->size(); ++i) by_bytes[images->open(i).bytes()] = images->label(i);
    return by_bytes.at(contents(folder / "data/val/a/0.png"));
  };
  EXPECT_EQ(labels({"x", "y", "z"}), 2);
  EXPECT_THAT(error_of([&] { labels({"0", "1", "10", "2"}); }), says("class 2", "classes.txt"));
  folder.write("out/classes.txt", "z\ny\nx\n");
  EXPECT_EQ(labels({"x", "y", "z"}), 0);
  EXPECT_TRUE(fails_with(keel({"data", "check", "data.root=out", "data.labels=data/val/a/labels.csv"}), 2,
                         {"data.labels is set"}));
}

TEST_F(DataPack, LeavesThePackOfAnotherAloneWhetherThatIsRunningOrHasJustEnded) {
  const Words pack{"data", "pack", "small.yaml", "--out", "out"};
  succeed(pack);
  {
    File mark = File::open_to_append(folder / "out" / data::Manifest::kUnfinished);
    ASSERT_TRUE(mark.try_lock());
    EXPECT_TRUE(fails_with(keel(pack), 2, {"another keel data pack"}));
  }
  // The mark is now as a pack finds its own, if the other ended after its first look at the folder.
  EXPECT_TRUE(fails_with(keel(pack), 2, {"out is not empty"}));
  EXPECT_EQ(data::open_for_training(config_of("out")).train->size(), 42);
}

TEST_F(DataPack, OverwritesNothingAndLeavesNothingOnAFullDisk) {
  EXPECT_TRUE(fails_with(keel({"data", "pack", "small.yaml", "--out", "data"}), 2, {"data is not empty"}));
  EXPECT_TRUE(fails_with(keel({"data", "pack", "small.yaml", "--out", "data/train/x"}), 2, {"among the class"}));
  surroundings.file_size_limit = 50'000;
  EXPECT_TRUE(fails_with(keel({"data", "pack", "small.yaml", "--out", "out"}), 1, {"cannot write", "train-000000"}));
  EXPECT_TRUE(fs::is_empty(folder / "out"));
}

TEST_F(DataPack, ThatIsInterruptedIsNeverTakenForAWholeOne) {
  write_slow_data();
  const auto interrupt = [&](int signal) {
    Process process({"data", "pack", "data.root=slow", "--out", "out", "--shorter-side", "8"}, surroundings);
    process.await(folder / "out/train-000000.tar.partial", ".cls");
    process.signal(signal);
    return process.wait().status;
  };
  EXPECT_EQ(interrupt(SIGINT), -SIGINT);
  EXPECT_TRUE(fs::is_empty(folder / "out"));
  EXPECT_EQ(interrupt(SIGKILL), -SIGKILL);
  EXPECT_TRUE(fails_with(keel({"data", "check", "data.root=out"}), 2, {"not finished"}));
  succeed({"data", "pack", "small.yaml", "--out", "out"});
  EXPECT_EQ(list_folder(folder / "out").size(), 3U);
}

using LabelledRun = Workspace;

TEST_F(LabelledRun, IsEvaluatedWithItsLabelFileUnlessTheDataIsAnother) {
  folder.write("mine", "a/0.png b\nb/0.png a\n");
  train("run", {"train.steps=1", "data.labels=mine", "data.max_unlabelled=0.8"});
  EXPECT_EQ(json_lines(succeed({"eval", "run", "--json"}).out).at(0).at("images"), 2);
  EXPECT_EQ(json_lines(succeed({"eval", "run", "--json", "data.root=data"}).out).at(0).at("images"), 9);
}

}  // namespace
}  // namespace keel::test

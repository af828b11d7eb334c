// Data as it is downloaded: compressed tars, Hugging Face's metadata files and .json members, and any of it as the
// input of predict, embed and pack.
#include <spdlog/fmt/fmt.h>
#include <sys/resource.h>

#include <csignal>
#include <future>

#include "data/commands/commands.h"
#include "data/dataset/dataset.h"
#include "data/dataset/image_files.h"
#include "data/sources/archives/compressed_tar.h"
#include "data/sources/options.h"
#include "support/archives.h"
#include "support/images.h"
#include "support/messages.h"

namespace keel::test {
namespace {

class GivenData : public testing::Test {
 protected:
  using Names = std::vector<std::string>;

  /// Each call gives another image.
  std::string png() { return encoded(noise_image({.height = 4, .width = 4}, ++images_made), ".png"); }
  void unpack(const Members& members) const {
    for (const auto& [name, bytes] : members) folder.write("set/" + name, bytes);
  }
  [[nodiscard]] config::Config config(const std::string& root, Names more = {}) const {
    more.insert(more.end(), {"data.root=" + (folder / root).string(), "data.holdout=0", "data.workers=1",
                             "data.index_folder=" + (folder / "cache").string()});
    return config::Config({}, more);
  }
  [[nodiscard]] data::TrainingData open(const std::string& root = "set", const Names& more = {}) const {
    return data::open_for_training(config(root, more));
  }
  /// "NAME=CLASS" for each image, with its name from the test's folder on.
  [[nodiscard]] Names labelled(const data::Source& images, const Names& classes) const {
    Names rows = names_in(images);
    for (std::int64_t i = 0; i < images.size(); ++i) {
      for (const std::int64_t label : images.labels(i)) rows[i] += "=" + classes.at(label);
    }
    return rows;
  }
  [[nodiscard]] Names training_images(const std::string& root = "set", const Names& more = {}) const {
    const data::TrainingData data = open(root, more);
    return labelled(*data.train, data.class_names);
  }
  [[nodiscard]] Names names_in(const data::Source& images) const {
    Names all;
    for (std::int64_t i = 0; i < images.size(); ++i) {
      EXPECT_EQ(images.load(i).size.width, 4);
      all.push_back(images.name(i).substr(folder.path().native().size() + 1));
    }
    return all;
  }
  [[nodiscard]] Names inputs(Names paths) const {
    for (std::string& path : paths) path = (folder / path).string();
    return names_in(*data::open_inputs(paths, config("none")));
  }

  [[nodiscard]] std::string plain_copy(const fs::path& archive) const {
    return data::decompressed(archive.string(), folder / "cache");
  }
  /// The copies in the cache, whole or not.
  [[nodiscard]] std::int64_t copies() const {
    return std::ranges::count_if(list_folder(folder / "cache/decompressed"),
                                 [](const auto& entry) { return entry.path().extension() != ".lock"; });
  }

  TempFolder folder;
  std::uint64_t images_made = 0;
};

using CompressedTar = GivenData;
using MetadataFiles = GivenData;
using JsonMembers = GivenData;
using Inputs = GivenData;
using LaterFormats = GivenData;

TEST_F(CompressedTar, IsTheDataSetThatItsPlainTarIsUnderAnyName) {
  const std::string tar = tar_bytes({{"x/train/a/1.png", png()}, {"x/train/b/2.png", png()}, {"x/val/a/3.png", png()}});
  folder.write("plain.tar", tar);
  for (const std::string name : {"x.tar.gz", "x.TGZ", "x.tar", "in/x.tar.gz"}) {
    folder.write(name, gzipped(tar));
    const std::string root = name.substr(0, name.find('/'));
    EXPECT_EQ(training_images(root), (Names{name + ":x/train/a/1.png=a", name + ":x/train/b/2.png=b"}));
    EXPECT_EQ(open(root).fingerprint, open("plain.tar").fingerprint) << name;
  }
  folder.write("photos.tar.gz", gzipped(tar_bytes({{"1.png", png()}, {"2.png", png()}})));
  folder.write("photos.csv", "1.png,cat\n2.png,dog\n");
  EXPECT_EQ(open("photos.tar.gz").class_names, (Names{"cat", "dog"}));
}

TEST_F(CompressedTar, IsDecompressedOnceAndAgainWhenItOrTheCacheHasChanged) {
  const auto start = [&] { return log_of([&] { EXPECT_EQ(training_images("x.tgz").size(), images_made / 2 + 1); }); };
  folder.write("x.tgz", gzipped(tar_bytes({{"a/1.png", png()}, {"b/2.png", png()}})));
  EXPECT_THAT(start(), says("decompressing"));
  EXPECT_THAT(start(), testing::Not(says("decompressing")));
  fs::remove_all(folder / "cache/decompressed");
  EXPECT_THAT(start(), says("decompressing"));
  folder.write("x.tgz", gzipped(tar_bytes({{"a/1.png", png()}, {"b/2.png", png()}, {"b/3.png", png()}})));
  EXPECT_THAT(start(), says("decompressing"));
  EXPECT_EQ(copies(), 1);
}

TEST_F(CompressedTar, IsWrittenByOneOfManyWhoAskAndOverWhatAKillHasLeft) {
  const std::string tar = tar_bytes({{"../../escaped.png", std::string(3 << 20, 'x')}});
  const fs::path archive = folder.write("x.tar.gz", gzipped(tar));
  const std::string copy = plain_copy(archive);
  fs::rename(copy, copy + ".0123abcd.partial");
  const std::string log = log_of([&] {
    std::array<std::future<std::string>, 4> askers;
    for (auto& asker : askers) asker = std::async(std::launch::async, [&] { return contents(plain_copy(archive)); });
    for (auto& asker : askers) EXPECT_TRUE(asker.get() == tar);
  });
  EXPECT_THAT(log, says("once, into"));
  EXPECT_EQ(log.find("once, into"), log.rfind("once, into"));
  EXPECT_EQ(copies(), 1);
  EXPECT_EQ(list_folder(folder.path()).size(), 2);
}

TEST_F(CompressedTar, ThatIsDamagedOrDoesNotFitLeavesNoCopy) {
  const std::string whole = gzipped(tar_bytes({{"a/1.png", png()}, {"b/2.png", std::string(100'000, 'x')}}));
  const auto refusal = [&](const std::string& bytes) {
    return error_of<Error>([&] { return plain_copy(folder.write("x.tar.gz", bytes)); });
  };
  std::string wrong_checksum = whole;
  ++wrong_checksum[whole.size() - 6];
  EXPECT_THAT(refusal(wrong_checksum), says("x.tar.gz is cut short or damaged", "Download"));
  EXPECT_THAT(refusal(whole.substr(0, whole.size() - 20)), says("x.tar.gz is cut short or damaged"));
  EXPECT_THAT(refusal(gzipped(std::string(600, 'x'))), says("holds no tar"));

  rlimit before{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small{.rlim_cur = 50'000, .rlim_max = before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  std::string full;
  log_of([&] {  // or the limit would hold for the test's own output
    ::setrlimit(RLIMIT_FSIZE, &small);
    full = refusal(whole);
    ::setrlimit(RLIMIT_FSIZE, &before);
  });
  std::ignore = std::signal(SIGXFSZ, handler);
  EXPECT_THAT(full, says("cannot decompress", "data.index_folder"));
  EXPECT_EQ(copies(), 0);
}

TEST_F(CompressedTar, MayBeOfBzip2XzOrZstd) {
  for (const std::string name : {"x.tar.bz2", "x.tar.xz", "x.tar.zst"}) {
    const std::string whole = contents(source_file("tests/fixtures/tars") / name);
    const auto read = [&](const std::string& bytes) { return contents(plain_copy(folder.write(name, bytes))); };
    if (!KEEL_WITH_LIBARCHIVE) {
      EXPECT_THAT(error_of([&] { read(whole); }), says("has no libarchive", "-DKEEL_LIBARCHIVE=ON"));
      continue;
    }
    const std::string tar = read(whole);
    EXPECT_EQ(tar.size(), 10'240) << name;
    EXPECT_THAT(tar, says("a/1.jpg", "\n299\n300\n"));
    EXPECT_TRUE(read(whole + whole) == tar + tar) << name;  // as parallel compressors write
    std::string changed = whole;
    ++changed[whole.size() / 2];
    for (const std::string& bytes : {whole.substr(0, whole.size() - 9), changed}) {
      EXPECT_THAT(error_of([&] { read(bytes); }), says(name + " is")) << name;
    }
  }
}

TEST_F(MetadataFiles, LabelEachSplitFromItsOwnFolder) {
  unpack(
      {{"train/1.png", png()},
       {"train/é, \"2\".png", png()},
       {"test/1.png", png()},
       {"train/metadata.jsonl",
        "\xef\xbb\xbf{\"file_name\": \"1.png\", \"text\": \"a\\ncat\", \"label\": \"cat\", \"box\": {\"x\": 1}}\r\n\r\n"
        R"({"label": "dog", "file_name": "\u00e9, \"2\".png", "text": null})"},
       {"test/metadata.csv", "file_name,label\n1.png,dog\n"}});
  const data::TrainingData data = open();
  EXPECT_EQ(labelled(*data.train, data.class_names), (Names{"set/train/1.png=cat", "set/train/é, \"2\".png=dog"}));
  EXPECT_EQ(labelled(*data.validation, data.class_names), Names{"set/test/1.png=dog"});
}

TEST_F(MetadataFiles, InTheFoldersOfOneSplitCountAsOne) {
  unpack({{"train/part1/1.png", png()},
          {"train/part2/1.png", png()},
          {"train/part2/2.png", png()},
          {"train/part1/metadata.csv", "file_name,label\n1.png,dog\n"},
          {"train/part2/metadata.csv", "file_name,label\n1.png,cat\n2.png,dog\n"}});
  EXPECT_EQ(training_images(),
            (Names{"set/train/part1/1.png=dog", "set/train/part2/1.png=cat", "set/train/part2/2.png=dog"}));
}

TEST_F(MetadataFiles, NameTheLineOfAFaultAndTheKeyThatChooses) {
  unpack({{"1.png", png()}, {"2.png", png()}});
  const auto refusal = [&](const std::string& second, const Names& more = {}) {
    folder.write("set/metadata.jsonl", R"({"file_name": "1.png", "size": 1, "kind": "a"})" + ("\n\n" + second));
    return error_of([&] { return open("set", more); });
  };
  const Names by_kind{"data.label_column=kind"};
  EXPECT_THAT(refusal(R"({"file_name": "2.png", "kind": )", by_kind), says("metadata.jsonl, line 3", "JSON object"));
  EXPECT_THAT(refusal(R"({"file_name": "2.png", "size": 2, "kind": "b"})"), says("data.label_column"));
  EXPECT_EQ(training_images("set", by_kind), (Names{"set/1.png=a", "set/2.png=b"}));
  EXPECT_THAT(refusal(R"({"file_name": "2.png", "kind": "b"})"
                      "\n"
                      R"({"file_name": "9.png", "kind": "b"})",
                      by_kind),
              says("metadata.jsonl, line 4", "no image '9.png'"));
}

TEST_F(JsonMembers, LabelSamplesWhoseKeysRepeatInOtherShards) {
  folder.write("set/train-0.tar", tar_bytes({{"0.json", R"({"label": "dog", "width": 4, "path": "far/away.jpg"})"},
                                             {"0.png", png()},
                                             {"1.left.png", png()},
                                             {"1.json", R"("cat")"}}));
  folder.write("set/train-1.tar", tar_bytes({{"0.png", png()}, {"0.json", R"({"label": "cat"})"}}));
  EXPECT_EQ(training_images(),
            (Names{"set/train-0.tar:0.png=dog", "set/train-0.tar:1.left.png=cat", "set/train-1.tar:0.png=cat"}));
}

TEST_F(JsonMembers, WithoutAClassNameTheirKeys) {
  folder.write("set/000.tar", tar_bytes({{"0.png", png()},
                                         {"0.json", R"({"caption": "a cat", "site": 7})"},
                                         {"1.png", png()},
                                         {"1.json", R"({"caption": "a dog", "site": 2})"}}));
  EXPECT_THAT(error_of<data::NoLabels>([&] { return open(); }), says("caption, site", "data.label_column=NAME"));
  EXPECT_EQ(training_images("set", {"data.label_column=site"}), (Names{"set/000.tar:0.png=7", "set/000.tar:1.png=2"}));
}

TEST_F(Inputs, AreAllImagesOfAnyDataSetInTheOrderOfTheArguments) {
  for (const std::string split : {"train", "val", "test"}) {
    folder.write("set/" + split + ".zip", zip_bytes({{"2.png", png()}, {"1.png", png()}}));
  }
  folder.write("one.png", png());
  folder.write("x.tgz", gzipped(tar_bytes({{"b/1.png", png()}, {"a/1_mask.png", png()}, {"a/1.png", png()}})));
  folder.write("idx/t10k-images-idx3-ubyte", idx_bytes({2, 4, 4}, std::string(32, 'x')));
  EXPECT_EQ(inputs({"x.tgz", "one.png", "idx", "set/test.zip", "one.png"}),
            (Names{"x.tgz:a/1.png", "x.tgz:a/1_mask.png", "x.tgz:b/1.png", "one.png", "idx/t10k-images-idx3-ubyte:0",
                   "idx/t10k-images-idx3-ubyte:1", "set/test.zip:1.png", "set/test.zip:2.png", "one.png"}));
  EXPECT_EQ(inputs({"set"}).size(), 6);
  folder.write("empty.zip", zip_bytes({{"notes.md", "none"}}));
  EXPECT_THAT(error_of([&] { return inputs({"empty.zip"}); }), says("empty.zip holds no images"));
}

TEST_F(Inputs, WithoutLabelsArePackedForATeacherButNotWhereOnlyOneSplitLacksThem) {
  unpack({{"1.png", png()}, {"2.png", png()}});
  EXPECT_EQ(data::pack_data(config("set"), {.folder = folder / "pack"}).manifest.train.at(0).images, 2);
  EXPECT_EQ(inputs({"pack"}).size(), 2);
  EXPECT_THAT(error_of<data::NoLabels>([&] { return open("pack"); }), says("packed without labels"));
  EXPECT_EQ(open("pack", {"distill.teacher=any"}).train->size(), 2);

  for (const char* name : {"half/train/a/1.png", "half/train/b/1.png", "half/val/1.png"}) folder.write(name, png());
  EXPECT_THAT(error_of([&] { return data::pack_data(config("half"), {.folder = folder / "other"}); }),
              says("no label file"));
}

TEST_F(LaterFormats, JoinANewRunButNotOneThatBeganWithoutThem) {
  unpack({{"train/a/1.png", png()}, {"train/b/1.png", png()}, {"val/a/1.png", png()}});
  const data::TrainingData before = open();
  const data::Provenance run{before.fingerprint, before.class_names, true, before.validation_fingerprint};
  for (const char* name : {"val/a/2.HEIC", "train/a/2.gif", "train/c/1.avif"}) {
    unpack({{name, png()}});
    data::TrainingData resumed;
    EXPECT_THAT(log_of([&] { resumed = data::open_for_training(config("set"), run); }), says("goes on without them"));
    EXPECT_EQ(resumed.fingerprint, before.fingerprint) << name;
    EXPECT_EQ(resumed.validation_fingerprint, before.validation_fingerprint) << name;
  }
  const data::TrainingData now = open();
  EXPECT_EQ(now.train->size() + now.validation->size(), 6);
  const data::Provenance later{now.fingerprint, now.class_names, true, now.validation_fingerprint};
  EXPECT_EQ(data::open_for_training(config("set"), later).fingerprint, now.fingerprint);
}

}  // namespace
}  // namespace keel::test

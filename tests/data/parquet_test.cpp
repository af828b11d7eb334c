// The files are those that tests/fixtures/parquet/make.py wrote.
#include "core/bytes.h"
#include "data/sources/layout.h"
#include "data/sources/parquet/page_part.h"
#include "data/sources/parquet/parquet_splits.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/tensors.h"
#include "support/trees.h"

namespace keel::test {
namespace {

using testing::ElementsAre;

fs::path parquet_fixture(const std::string& name) { return source_file("tests/fixtures/parquet") / name; }

/// As png() in make.py.
std::vector<std::uint8_t> pixels_of_parquet_row(std::int64_t number) {
  std::vector<std::uint8_t> values(48);
  for (std::int64_t k = 0; k < 48; ++k) {
    values[k] = k < 24 ? ((number * 37) + (k * k * 7) + (k * number)) % 251 : k % 3 * 40;
  }
  return values;
}

class Parquet : public DataTree {
 protected:
  Parquet() {
    if (!KEEL_WITH_PARQUET) skip_test("this build has no Apache Arrow");
  }

  void add_fixture(const std::string& name, const std::string& as) const {
    add_file(as, contents(parquet_fixture(name)));
  }
  void add_hub_layout() const { fs::copy(parquet_fixture("hub"), folder / "set", fs::copy_options::recursive); }

  static data::Split open(const fs::path& root, const DataSettings& data = {}) {
    return data::find_layout(root, {.data = data}).train.open();
  }
  static data::Split with_labels_of(const std::string& column, double max_unlabelled = 0) {
    return open(parquet_fixture("columns.parquet"),
                {.label_column = column, .max_unlabelled = max_unlabelled, .image_column = "photo"});
  }
  static std::string refusal(const fs::path& root, const DataSettings& data = {}) {
    return error_of([&] { open(root, data); });
  }

  /// For each image, the names of its classes.
  static Words labels_of(const data::Split& split) {
    Words all(split.size());
    for (std::int64_t i = 0; i < split.size(); ++i) {
      for (const std::int64_t label : split.images->labels(i)) all[i] += split.class_names.at(label);
    }
    return all;
  }
};

TEST_F(Parquet, ReadsWhatDatasetsWroteWithItsClassesInTheirOwnOrder) {
  const data::Layout layout = data::find_layout(parquet_fixture("hub"), {});
  const data::Split train = layout.train.open(), validation = layout.validation.open();
  EXPECT_THAT(train.class_names, ElementsAre("zebra", "ant", "moth"));
  ASSERT_EQ(train.size(), 36);
  for (std::int64_t i = 0; i < 36; ++i) {
    EXPECT_EQ(train.images->label(i), i / 12);
    EXPECT_THAT(train.images->load(i).pixels, testing::ElementsAreArray(pixels_of_parquet_row(i)));
  }
  EXPECT_EQ(train.images->name(20), parquet_fixture("hub/data/train-00001-of-00002.parquet:2:20.png"));
  EXPECT_THAT(labels_of(validation), ElementsAre("zebra", "ant", "moth", "zebra", "ant", "moth"));
}

TEST_F(Parquet, ReadsEachImageAloneInAnyCodecAndEncoding) {
  const data::Split plain = open(parquet_fixture("hub"));
  const auto files = list_folder(parquet_fixture("codecs"));
  ASSERT_EQ(files.size(), 8);
  for (const auto& file : files) {
    SCOPED_TRACE(file.path());
    const data::Split split = open(file);
    EXPECT_THAT(split.skipped, ElementsAre(file.path().string() + ":5"));
    ASSERT_EQ(split.size(), 11);
    for (std::int64_t i = 11; i-- > 0;) {
      const std::int64_t row = i < 5 ? i : i + 1;
      EXPECT_EQ(split.images->label(i), row % 3);
      EXPECT_EQ(split.images->open(i).bytes(), plain.images->open(row).bytes());
      EXPECT_EQ(split.images->digest(i), plain.images->digest(row));
    }
  }
  EXPECT_THAT(log_of([] { open(parquet_fixture("codecs/zstd_dictionary.parquet")); }), says("slow", "keel data pack"));
  EXPECT_THAT(refusal(parquet_fixture("differences.parquet")), says("DELTA_BYTE_ARRAY", "PLAIN"));
}

TEST_F(Parquet, TrainsToTheSameBitsAsTheSameImagesInFolders) {
  const data::Layout layout = data::find_layout(parquet_fixture("hub"), {});
  for (const auto& [name, split] : {std::pair{"train", layout.train.open()}, {"val", layout.validation.open()}}) {
    for (std::int64_t i = 0; i < split.size(); ++i) {
      add_file(fmt::format("{}/{}/{:02}.png", name, split.images->label(i), i), split.images->open(i).bytes());
    }
  }
  const Words tiny{"train",          "quickstart",         "model.depth=1",        "model.image_size=8",
                   "train.epochs=2", "train.batch_size=6", "augment.enabled=true", "launch.threads=1"};
  const std::string parquet = "data.root=" + parquet_fixture("hub").string();
  succeed(tiny + Words{"data.root=set", "output=folders"});
  succeed(tiny + Words{parquet, "output=parquet", "train.stop_after=4"});
  succeed(tiny + Words{parquet, "output=parquet"});
  // The validation images come in another order, which changes the rounding.
  EXPECT_NEAR(rows("parquet", "eval").back().at("loss"), rows("folders", "eval").back().at("loss"), 1e-6);
  EXPECT_TRUE(same_bits(read_tensors(run("parquet").model()), read_tensors(run("folders").model())));

  // The weights know their images in any form.
  const std::string seen = "data.root=" + parquet_fixture("codecs/snappy_v2.parquet").string();
  EXPECT_TRUE(fails_with(keel({"eval", "folders", seen}), 2, {"all 11 images", "are training images"}));
}

TEST_F(Parquet, IsCheckedAndPackedAndHoldsOutWhereTheTestRowsHaveNoLabels) {
  add_hub_layout();
  const Balance own{{"zebra", {12, 2}}, {"ant", {12, 2}}, {"moth", {12, 2}}};
  EXPECT_EQ(balance(), own);
  succeed({"data", "pack", "data.root=set", "--out", "packed"});
  EXPECT_EQ(balance({"data.root=packed"}), own);
  EXPECT_EQ(json_lines(succeed({"predict", "run1", "set", "--json"}).out).size(), 36 + 6 + 3);
  fs::remove(folder / "set/data/validation-00000-of-00001.parquet");
  EXPECT_THAT(held_out_classes(), testing::Each(testing::Pair(testing::_, 12)));
  EXPECT_TRUE(stops_with({"no row of", "test-00000-of-00001.parquet"}, {"data.val_split=test"}));
  fs::remove(folder / "set/data/train-00001-of-00002.parquet");
  EXPECT_TRUE(stops_with({"1 of 2 shards are missing"}));

  const Exit checked = keel({"data", "check", "data.root=" + parquet_fixture("damaged.parquet").string()});
  EXPECT_EQ(checked.status, 1);
  EXPECT_THAT(checked.out + checked.err, says("damaged.parquet:2 "));
}

TEST_F(Parquet, KeepsItsIndexUntilAFileChanges) {
  add_fixture("codecs/snappy_mixed.parquet", "train.parquet");
  const auto cached = [&] { return data::find_layout(folder / "set", {.cache = {folder / "index"}}).train.open(); };
  EXPECT_THAT(log_of(cached), says("kept the index"));
  EXPECT_THAT(log_of(cached), testing::Not(says("kept the index")));
  EXPECT_THAT(cached().images->load(10).pixels, testing::ElementsAreArray(pixels_of_parquet_row(11)));
  const std::uint64_t fingerprint = cached().fingerprint;
  add_fixture("codecs/lz4.parquet", "train.parquet");
  EXPECT_THAT(log_of(cached), says("has changed"));
  EXPECT_EQ(cached().fingerprint, fingerprint);
  add_fixture("damaged.parquet", "train.parquet");
  EXPECT_NE(cached().fingerprint, fingerprint);
}

TEST_F(Parquet, NamesTheColumnsAndTheKeyWhereItCannotChoose) {
  const fs::path file = parquet_fixture("columns.parquet");
  EXPECT_THAT(refusal(parquet_fixture("text.parquet")),
              says("no column of images", "url, caption, label", "data.image_column=NAME"));
  EXPECT_THAT(refusal(file), says("several columns of images: photo, mask.", "data.image_column=photo"));
  EXPECT_THAT(refusal(file, {.image_column = "phot"}), says("photo, mask, sound, fine_label", "Did you mean photo?"));
  EXPECT_THAT(refusal(file, {.image_column = "mask"}),
              says("fine_label, coarse_label.", "data.label_column=fine_label"));
  EXPECT_THAT(refusal(file, {.label_column = "mask", .image_column = "photo"}), says("no such column of classes"));
  const data::Split masks = open(file, {.label_column = "5", .image_column = "mask"});
  EXPECT_THAT(masks.images->load(0).pixels, testing::ElementsAreArray(pixels_of_parquet_row(6)));
  EXPECT_THAT(labels_of(masks), ElementsAre("0", "0", "0", "1", "1", "1"));
  add_images("{a,b}/1.png");
  EXPECT_THAT(refusal(folder / "set", {.image_column = "photo"}), says("data.image_column is set", "no Parquet"));
}

TEST_F(Parquet, TakesLabelsOfEveryType) {
  EXPECT_THAT(labels_of(with_labels_of("fine_label")), ElementsAre("0", "1", "2", "3", "4", "5"));
  EXPECT_THAT(with_labels_of("animal").class_names, ElementsAre("cat", "dog", "émeu"));
  EXPECT_THAT(labels_of(with_labels_of("smiling")), ElementsAre("true", "false", "true", "false", "true", "true"));
  EXPECT_THAT(error_of([] { with_labels_of("gaps"); }), says("3 of the 6 rows", "no label", "data.max_unlabelled"));
  EXPECT_THAT(labels_of(with_labels_of("gaps", 1)), ElementsAre("0", "1", "1"));
  EXPECT_THAT(labels_of(with_labels_of("tags", 1)), ElementsAre("ab", "a", "", "ac", "b"));
  EXPECT_THAT(labels_of(with_labels_of("joined")), ElementsAre("ab", "a", "b", "ac", "c", "bc"));
  EXPECT_THAT(labels_of(with_labels_of("flags")), ElementsAre("1", "01", "2", "0", "", "12"));
  EXPECT_EQ(with_labels_of("flags").class_names.size(), 4);
}

TEST_F(Parquet, TakesAColumnForEachClass) {
  const fs::path file = parquet_fixture("class_columns.parquet");
  EXPECT_THAT(refusal(file), says("image, hat, beard", "data.label_column=cat,dog"));
  EXPECT_THAT(labels_of(open(file, {.label_column = "hat, beard"})),
              ElementsAre("hat", "", "beard", "hatbeard", "beard"));
}

TEST_F(Parquet, SplitsTheCellsOfASmallSplitAsThoseOfTheTrainingSplit) {
  EXPECT_THAT(labels_of(data::find_layout(parquet_fixture("tags"), {}).validation.open()), ElementsAre("abc", "b"));
}

TEST_F(Parquet, IsNamedWhereItIsTheOnlyTableOfLabels) {
  add_images("images/{1,2}.png");
  add_fixture("text.parquet", "train.parquet");
  EXPECT_THAT(refusal(folder / "set"), says("train.parquet", "save it as CSV"));
}

TEST_F(Parquet, TakesClassNamesFromTheCardOfItsConfiguration) {
  add_fixture("codecs/snappy_v2.parquet", "birds/train/0000.parquet");
  const auto card = [&](const std::string& names) {
    add_file("README.md",
             "\xef\xbb\xbf---\r\ndataset_info:\r\n- config_name: default\r\n- config_name: birds\r\n  features:\r\n"
             "  - name: label\r\n    dtype:\r\n      class_label:\r\n        names: " +
                 names + "\r\n---\r\n# Birds: [\r\n");
  };
  card("{'1': crane, '0': tern, '2': crane}");
  EXPECT_THAT(open(folder / "set").class_names, ElementsAre("tern", "crane", "crane (2)"));
  card("[no, 7, c, d]");
  EXPECT_THAT(open(folder / "set/birds").class_names, ElementsAre("no", "7", "c", "d"));
  card("[a, b]");
  EXPECT_THAT(refusal(folder / "set"), says("names 2 classes", "other numbers"));
  card("[a, b");
  EXPECT_THAT(log_of([&] { EXPECT_TRUE(open(folder / "set").numbered); }), says("README.md", "not valid"));
}

TEST_F(Parquet, DividesRowsByTheirColumnSplit) {
  const data::Layout layout = data::find_layout(parquet_fixture("split_column.parquet"), {});
  EXPECT_THAT(labels_of(layout.train.open()), ElementsAre("0", "1", "0", "1"));
  EXPECT_THAT(layout.validation.open().images->load(1).pixels, testing::ElementsAreArray(pixels_of_parquet_row(4)));
}

TEST_F(Parquet, FollowsPathsWhereItHasNoBytes) {
  add_fixture("paths.parquet", "data/train.parquet");
  EXPECT_THAT(refusal(folder / "set"), says("only the paths", "data/images/0.png"));
  add_images("images/{0,1,2,3,4,5}.png");
  const data::Split split = open(folder / "set");
  EXPECT_EQ(split.images->open(3).bytes(), contents(folder / "set/images/3.png"));
  EXPECT_NE(split.images->digest(3), split.images->digest(4));
}

TEST_F(Parquet, LeavesImageFilesToTheirOwnLayoutIfItIsOnlyATableAboutThem) {
  add_images("{a,b}/{1,2}.png");
  add_fixture("text.parquet", "metadata.parquet");
  EXPECT_EQ(open(folder / "set").size(), 4);
  add_fixture("damaged.parquet", "metadata.parquet");
  add_images("c/{0,1,2,3,4,5,6,7,8,9}{0,1,2,3,4,5,6,7,8,9}.png");
  EXPECT_THAT(refusal(folder / "set"), says("many image files", "data.image_column=image", "data.layout=folders"));
  EXPECT_EQ(open(folder / "set", {.layout = "folders"}).size(), 104);
  EXPECT_EQ(open(folder / "set", {.image_column = "image"}).size(), 4);
}

TEST_F(Parquet, NamesAFileThatIsNotWhole) {
  add_file("train.parquet", "version https://git-lfs.github.com/spec/v1\noid sha256:1234\nsize 99\n");
  EXPECT_THAT(refusal(folder / "set"), says("train.parquet is only a Git LFS pointer", "git lfs pull"));
  add_file("train.parquet", contents(parquet_fixture("columns.parquet")).substr(0, 1000));
  EXPECT_THAT(refusal(folder / "set"), says("train.parquet is cut short", "again"));
}

TEST_F(Parquet, GivesImagesOrAnInputErrorForAnyDamage) {
  for (const char* name : {"codecs/snappy_mixed.parquet", "codecs/gzip_v2.parquet", "split_column.parquet"}) {
    const std::string whole = contents(parquet_fixture(name));
    std::int64_t read = 0;
    for (std::uint64_t seed = 0; seed < 300; ++seed) {
      std::string bytes = mutated(whole, seed, "\x01\x15\x7f\xff");
      if (seed % 4 > 0) (bytes = whole)[make_key(seed) % whole.size()] ^= static_cast<char>(1U << (seed % 7));
      const auto read_all = [&] {
        const data::Split split = open(folder.write("damaged.parquet", bytes));
        for (std::int64_t i = 0; i < split.size(); ++i) read += split.images->load(i).pixels.empty() ? 0 : 1;
      };
      log_of([&] { error_of(read_all); });
    }
    EXPECT_GT(read, 0);
  }
}

/// A stream of every kind of element, whose copies reach as far back as `reach`, and what it decodes to.
std::pair<std::string, std::string> random_snappy_stream(Random& random, std::int64_t reach) {
  std::string stream = "\x80\x01", output;  // the size is not looked at
  while (output.size() < 3000) {
    const std::int64_t kind = output.empty() ? 0 : random.below(4);
    if (kind == 0) {
      const std::int64_t last = random.below(random.below(2) == 0 ? 60 : 400);
      stream += last < 60 ? to_little_endian(last * 4, 1) : "\xf4" + to_little_endian(last, 2);
      for (std::int64_t i = 0; i <= last; ++i) stream += (output += static_cast<char>(random.bits())).back();
      continue;
    }
    const std::int64_t distance = 1 + random.below(std::min(reach, std::ssize(output)));
    const std::int64_t bytes = kind == 1 ? 4 + random.below(8) : 1 + random.below(64);
    const std::int64_t high = kind == 1 ? (distance / 256 * 8) + bytes - 4 : bytes - 1;
    stream += to_little_endian((high * 4) + kind, 1) + to_little_endian(distance, kind == 3 ? 4 : kind);
    for (std::int64_t i = 0; i < bytes; ++i) output += output[output.size() - distance];
  }
  return {stream, output};
}

TEST(SnappyPart, IsDecodedFromNoFurtherBackThanItsCopiesReach) {
  const TempFolder folder;
  std::int64_t wanted = 0, decoded = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(Purpose::kSynthetic, seed);
    const bool is_near = seed % 2 == 0;
    const auto [stream, output] = random_snappy_stream(random, is_near ? 8 : 2000);
    const File file = File::open_to_read(folder.write("stream", stream));
    data::SnappyLocator locator(stream);
    for (std::int64_t begin = 0, bytes = 0; begin + 300 < std::ssize(output); begin += bytes + random.below(5)) {
      bytes = 1 + random.below(300);
      const data::PlaceInPage place = locator.locate(begin, bytes);
      const bool is_plain = place.part.codec == data::PagePart::kPlain;
      ASSERT_EQ(is_plain ? file.read(place.location.offset, bytes) : data::PageDecoder().read(file, place, "part"),
                output.substr(begin, bytes))
          << "seed " << seed;
      wanted += is_near ? bytes : 0;
      decoded += is_near ? place.part.before + bytes : 0;
    }
  }
  EXPECT_LT(decoded, 2 * wanted);  // from the stream's start it would be ten times as much
}

/// The training files and the validation files among these, without their extensions.
std::string chosen_parquet(const std::string& names, const DataSettings& data = {}, bool takes_every_split = false) {
  Words files = split(names, ' ');
  for (std::string& file : files) file += ".parquet";
  const auto splits = data::choose_parquet_splits(files, "set", {.data = data, .takes_every_split = takes_every_split});
  std::string text;
  for (const std::string& file : splits.train + Words{"|"} + splits.validation) {
    text += (text.empty() ? "" : " ") + std::string(data::without_extension(file));
  }
  return text;
}

TEST(ParquetSplits, FollowTheNamesThatTheHubGives) {
  EXPECT_EQ(chosen_parquet("data/test-0-of-1 data/train-0-of-2-9a data/train-1-of-2-3f data/validation-0-of-1"),
            "data/train-0-of-2-9a data/train-1-of-2-3f | data/validation-0-of-1");
  EXPECT_EQ(chosen_parquet("x/partial-test/0000 x/train-part0/0000 x/train-part1/0000"),
            "x/train-part0/0000 x/train-part1/0000 | x/partial-test/0000");
  EXPECT_EQ(chosen_parquet("cifar10_test cifar10_train extra"), "cifar10_train | cifar10_test");
  EXPECT_EQ(chosen_parquet("part-00000-ab-c000.snappy part-00001-ab-c000.snappy"),
            "part-00000-ab-c000.snappy part-00001-ab-c000.snappy |");
  EXPECT_EQ(chosen_parquet("extra test train", {.train_split = "extra", .val_split = "holdout"}), "extra |");
  EXPECT_EQ(chosen_parquet("test train val", {}, true), "test train val |");
}

TEST(ParquetSplits, TakeOneConfigurationAndAskWhichUnlessOneIsTheDefault) {
  const std::string two = "big/test-0 big/train-0 small/train-0 small/val-0";
  EXPECT_THAT(error_of([&] { chosen_parquet(two); }), says("big/train, small/train", "data.train_split=big/train"));
  EXPECT_EQ(chosen_parquet(two, {.train_split = "big/train"}), "big/train-0 | big/test-0");
  EXPECT_EQ(chosen_parquet(two, {.train_split = "small"}), "small/train-0 | small/val-0");
  EXPECT_EQ(chosen_parquet(two, {.val_split = "big/test"}), "big/train-0 | big/test-0");
  EXPECT_EQ(chosen_parquet(two, {.train_split = "big", .val_split = "small/val"}), "big/train-0 | small/val-0");
  EXPECT_EQ(chosen_parquet(two + " data/train-0"), "data/train-0 |");
  EXPECT_THAT(error_of([&] { chosen_parquet(two, {.train_split = "tiny"}); }), says("'tiny'", "big/test, big/train"));
  EXPECT_THAT(error_of([] { chosen_parquet("cats dogs"); }), says("cats, dogs", "data.train_split=."));
  EXPECT_EQ(chosen_parquet("cats dogs", {.train_split = "."}), "cats dogs |");
}

}  // namespace
}  // namespace keel::test

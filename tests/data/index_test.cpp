#include <spdlog/fmt/fmt.h>

#include <fstream>
#include <thread>

#include "data/dataset/dataset.h"
#include "data/sources/index/index_cache.h"
#include "data/sources/index/indexed_source.h"
#include "support/archives.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

TEST(NameList, GivesBackEveryName) {
  std::vector<std::string> names{"", "a", "ab", "a", std::string(300, 'x') + "1", std::string(300, 'x') + "2"};
  for (std::uint64_t seed = 0; seed < 100; ++seed) std::erase(names.emplace_back(mutated(names.back(), seed, "/")), 0);
  data::NameList list;
  for (const std::string& name : names) list.push_back(name);
  for (std::int64_t i = 0; i < std::ssize(names); ++i) EXPECT_EQ(list[i], names[i]);
}

class CachedIndex : public testing::Test {
 protected:
  CachedIndex() {
    for (const char* name : {"a/1.jpg", "a/deep/2.jpg", "a/notes.txt", "b/1.jpg"}) folder.write(root / name, "");
  }

  /// The paths and labels of the images. Leaves what was logged in `log`.
  std::string open(const fs::path& cache = "cache") {
    const config::Config config(
        {}, {"data.root=" + root.string(), "data.holdout=0", "data.index_folder=" + (folder / cache).string()});
    data::TrainingData data;
    log = log_of([&] { data = data::open_for_training(config); });
    std::string images;
    for (std::int64_t i = 0; i < data.train->size(); ++i) {
      images += fmt::format("{}={} ", data.train->name(i).substr(root.string().size() + 1), data.train->label(i));
    }
    return images;
  }
  [[nodiscard]] bool was_listed() const { return log.find("kept the index") != std::string::npos; }

  TempFolder folder;
  fs::path root = folder / "set";
  std::string log;
};

TEST_F(CachedIndex, SparesTheSecondStartTheListingButNotTheWarnings) {
  EXPECT_EQ(open(), "a/1.jpg=0 a/deep/2.jpg=0 b/1.jpg=1 ");
  EXPECT_TRUE(was_listed());
  EXPECT_EQ(open(), "a/1.jpg=0 a/deep/2.jpg=0 b/1.jpg=1 ");
  EXPECT_FALSE(was_listed());
  EXPECT_THAT(log, says("skipped 1 entry", "notes.txt"));
}

TEST_F(CachedIndex, NoticesFilesThatAreAddedRemovedOrRenamedAtOnce) {
  open();
  const auto time = fs::last_write_time(root / "a/deep");
  fs::rename(root / "a/deep/2.jpg", root / "a/deep/3.jpg");
  fs::last_write_time(root / "a/deep", time);
  EXPECT_EQ(open(), "a/1.jpg=0 a/deep/3.jpg=0 b/1.jpg=1 ");
  fs::remove(root / "a/1.jpg");
  EXPECT_EQ(open(), "a/deep/3.jpg=0 b/1.jpg=1 ");
  fs::create_directory(root / "c");
  fs::create_symlink(folder / "store/1.jpg", root / "c/1.jpg");
  EXPECT_EQ(open(), "a/deep/3.jpg=0 b/1.jpg=1 ");
  folder.write("store/1.jpg", "");
  EXPECT_EQ(open(), "a/deep/3.jpg=0 b/1.jpg=1 c/1.jpg=2 ");
  EXPECT_EQ(list_folder(folder / "cache").size(), 2U);
}

TEST_F(CachedIndex, NoticesImagesThatAreWrittenOver) {
  const config::Config config({}, {"data.root=" + root.string(), "data.index_folder=" + (folder / "cache").string()});
  const std::string first = data::open_for_training(config).fingerprint;
  EXPECT_EQ(data::open_for_training(config).fingerprint, first);
  std::ofstream(root / "b/1.jpg") << "other";
  EXPECT_NE(data::open_for_training(config).fingerprint, first);
}

TEST(Digest, DependsOnEveryByteOfAnImageThatIsNotCompressed) {
  const auto digest = [](const std::string& bytes) {
    return data::digest_of(std::ssize(bytes),
                           [&](std::int64_t at, std::int64_t count) { return bytes.substr(at, count); });
  };
  const std::string black = "BM" + std::string(40'000, '\0');
  for (std::size_t at = 2; at < black.size(); at += 997) {
    EXPECT_NE(digest(std::string(black).replace(at, 1, "x")), digest(black)) << at;
  }
  // Stored weights hold these.
  EXPECT_EQ(digest(black), 0x839e56e6e52b40b5U);
  EXPECT_EQ(digest("\xff\xd8" + black), 0xb4ec40bcf40b326dU);
}

TEST_F(CachedIndex, NoticesAChangedArchiveOrLabelFile) {
  root = folder.write("x.zip", zip_bytes({{"a/1.jpg", ""}, {"b/2.jpg", ""}}));
  EXPECT_EQ(open(), "a/1.jpg=0 b/2.jpg=1 ");
  folder.write("x.zip", zip_bytes({{"a/1.jpg", ""}, {"b/3.jpg", ""}}));
  EXPECT_EQ(open(), "a/1.jpg=0 b/3.jpg=1 ");
  folder.write("x_map.txt", "1.jpg 1\n3.jpg 0\n");
  EXPECT_EQ(open(), "a/1.jpg=1 b/3.jpg=0 ");
  folder.write("x_map.txt", "1.jpg 0\n3.jpg 1\n");
  EXPECT_EQ(open(), "a/1.jpg=0 b/3.jpg=1 ");
  EXPECT_EQ(open(), "a/1.jpg=0 b/3.jpg=1 ");
  EXPECT_FALSE(was_listed());
}

TEST_F(CachedIndex, IsBuiltAgainAfterAnyDamage) {
  const std::string expected = open();
  const auto files = list_folder(folder / "cache");
  const fs::path file = std::ranges::max(files, {}, [](const auto& entry) { return entry.file_size(); }).path();
  const std::string whole = contents(file);
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const std::string damaged = seed % 4 == 0 ? whole.substr(0, seed) : mutated(whole, seed, "\1\xff");
    folder.write(file, damaged);
    EXPECT_EQ(open(), expected) << "seed " << seed;
    EXPECT_EQ(was_listed(), damaged != whole) << "seed " << seed;
  }
}

TEST_F(CachedIndex, ThatCannotBeWrittenCostsOnlyAWarningAndIsNeverInsideTheData) {
  folder.write("file", "");
  EXPECT_EQ(open("file/cache"), "a/1.jpg=0 a/deep/2.jpg=0 b/1.jpg=1 ");
  EXPECT_THAT(log, says("warning", "data.index_folder"));
  EXPECT_THAT(error_of([&] { open("set/index"); }), says("data.index_folder", "inside the data set"));
}

TEST_F(CachedIndex, IsWholeWhenManyWriteItAtOnceAndIsNotKeptForSmallData) {
  data::IndexCache cache{.folder = folder / "cache", .fewest_entries = 5001};
  const auto build = [](data::Dependencies& dependencies) {
    data::Index index;
    for (int i = 0; i < 5000; ++i) index.add(std::to_string(i), i);
    dependencies.count(index.size());
    return index;
  };
  EXPECT_EQ(cache.get_one(root, {}, build).size(), 5000);
  EXPECT_FALSE(path_exists(folder / "cache"));
  cache.fewest_entries = 5000;
  std::vector<std::thread> ranks(8);
  for (std::thread& rank : ranks) rank = std::thread([&] { EXPECT_EQ(cache.get_one(root, {}, build).size(), 5000); });
  for (std::thread& rank : ranks) rank.join();
  EXPECT_EQ(list_folder(folder / "cache").size(), 1U);
  EXPECT_EQ(cache.get_one(root, {}, [](data::Dependencies& /*dependencies*/) { return data::Index(); }).names[4999],
            "4999");
}

}  // namespace
}  // namespace keel::test

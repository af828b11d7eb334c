#include "data/sources/archives/archives.h"

#include "data/sources/archives/tar.h"
#include "support/archives.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/program.h"

namespace keel::test {
namespace {

class ArchiveReading : public testing::Test {
 protected:
  [[nodiscard]] Members read(const std::string& name, const std::string& bytes) const {
    fs::remove(folder / name);  // ext4 waits for the disk when a file is overwritten
    const std::string path = folder.write(name, bytes).string();
    const data::FileList list = data::list_archive(path);
    const File file = File::open_to_read(path);
    Members found;
    for (const auto& entry : list.entries) {
      if (!entry.location.is_file()) continue;
      found.emplace_back(list.name(entry), data::read_member(file, entry.location, list.path(entry), 1 << 20));
    }
    return found;
  }
  [[nodiscard]] std::string refusal(const std::string& name, const std::string& bytes) const {
    return error_of([&] { return read(name, bytes); });
  }

  TempFolder folder;
  Members members{{"a/1.jpg", std::string(700, 'x')}, {"a/é 2.jpg", ""}, {"b/3.png", "three"}};
};

using Zip = ArchiveReading;
using Tar = ArchiveReading;

TEST_F(Zip, GivesItsMembersStoredOrDeflatedWithOrWithoutZip64) {
  for (const ZipStyle style : {ZipStyle{false, false}, {true, false}, {false, true}, {true, true}}) {
    EXPECT_EQ(read("x.zip", zip_bytes(members, style)), members);
  }
  EXPECT_EQ(read("x.zip", zip_bytes({{"a/", ""}, {".\\a\\1.jpg", "x"}, {"__MACOSX/a/1.jpg", ""}, {"a/._1.jpg", ""}})),
            (Members{{"a/1.jpg", "x"}}));
}

TEST_F(Zip, TakesSizesFromItsDirectoryWhereTheyFollowTheBytes) {
  for (const bool deflates : {false, true}) {
    EXPECT_EQ(read("x.zip", zip_bytes(members, {.deflates = deflates, .has_descriptors = true})), members);
  }
}

TEST_F(Zip, ReadsNamesThatAreNotUtf8InCodePage437) {
  EXPECT_EQ(read("x.zip", zip_bytes({{"\x80\x82/stra\xe1\x65\xfe.jpg", ""}, {"é.jpg", ""}})),
            (Members{{"Çé/straße■.jpg", ""}, {"é.jpg", ""}}));
  std::string flagged = zip_bytes({{"\x82.jpg", ""}});
  flagged[flagged.find("PK\1\2") + 9] = 8;
  EXPECT_EQ(read("x.zip", flagged), (Members{{"\x82.jpg", ""}}));
}

TEST_F(Zip, ListsMoreMembersThanItsCountCanHold) {
  Members many(70'000);
  for (std::size_t i = 0; i < many.size(); ++i) many[i].first = std::to_string(i) + ".jpg";
  EXPECT_EQ(data::list_archive(folder.write("x.zip", zip_bytes(many)).string()).entries.size(), many.size());
}

TEST_F(Zip, NamesTheArchiveAndTheMemberThatIsDamaged) {
  const std::string whole = zip_bytes(members);
  const std::size_t entry = whole.find("PK\1\2");
  const auto changed = [&](std::size_t at, char byte) { return std::string(whole).replace(at, 1, 1, byte); };
  EXPECT_THAT(refusal("x.zip", whole.substr(0, 600)), says("x.zip is cut short"));
  EXPECT_THAT(refusal("x.zip", changed(100, 'y')), says("x.zip:a/1.jpg", "checksum"));
  EXPECT_THAT(refusal("x.zip", changed(entry + 8, 1)), says("x.zip:a/1.jpg is encrypted"));
  EXPECT_THAT(refusal("x.zip", changed(entry + 10, 12)), says("x.zip:a/1.jpg", "another method"));
  EXPECT_THAT(refusal("x.zip", changed(entry + 45, 1)), says("x.zip:a/1.jpg lies outside"));
  EXPECT_THAT(refusal("x.zip", changed(whole.rfind("PK\1\2"), 'x')), says("x.zip is damaged", "after a/é 2.jpg"));
}

TEST_F(Zip, InflatesNoMoreThanAMemberClaimsOrTheLimitAllows) {
  std::string bomb = zip_bytes({{"a.jpg", std::string(3 << 20, '\0')}}, {.deflates = true});
  EXPECT_THAT(refusal("x.zip", bomb), says("x.zip:a.jpg has 3 MiB", "limit"));
  bomb[bomb.find("PK\1\2") + 26] = 1;
  EXPECT_THAT(refusal("x.zip", bomb), says("x.zip:a.jpg", "stated size"));
}

TEST_F(Zip, GivesTrueBytesOrAnInputErrorForAnyDamage) {
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const std::string whole = zip_bytes(members, {.deflates = seed % 2 == 0, .is_zip64 = seed % 4 < 2});
    error_of([&] {
      for (const auto& [name, bytes] : read("x.zip", mutated(whole, seed, "PK\1\2\5\6\xff"))) {
        EXPECT_THAT(members, testing::Contains(testing::Pair(testing::_, bytes))) << "seed " << seed;
      }
    });
  }
}

TEST_F(Tar, ReadsWhatTheSystemsTarWritesInEachFormat) {
  const std::string deep = "in/" + std::string(90, 'd') + "/" + std::string(60, 'f') + ".jpg";
  folder.write(deep, "deep");
  folder.write("in/é.jpg", "one");
  fs::create_hard_link(folder / "in/é.jpg", folder / "in/hard.jpg");
  fs::create_symlink("../in/é.jpg", folder / "in/soft.jpg");
  fs::create_symlink("soft.jpg", folder / "in/chain.jpg");
  fs::create_symlink("absent.jpg", folder / "in/dead.jpg");
  for (const std::string format : {"ustar", "gnu", "pax"}) {
    const Words command{"tar", "--format=" + format, "-cf", "x.tar", "./in/é.jpg", "./in"};
    if (Process(command, {.folder = folder.path(), .program = "/usr/bin/env"}).wait().status != 0) {
      GTEST_SKIP() << "tar cannot write the format " << format;
    }
    const Members found = read("y.tar", contents(folder / "x.tar"));
    EXPECT_EQ(std::map(found.begin(), found.end()), (std::map<std::string, std::string>{{deep, "deep"},
                                                                                        {"in/é.jpg", "one"},
                                                                                        {"in/hard.jpg", "one"},
                                                                                        {"in/soft.jpg", "one"},
                                                                                        {"in/chain.jpg", "one"}}))
        << format;
  }
}

TEST_F(Tar, TakesSizesInBase256AndFromPax) {
  const std::string tar = tar_bytes({{"a.jpg", "three"}});
  const Members expected{{"a.jpg", "three"}};
  EXPECT_EQ(read("x.tar", with_tar_field(tar, 124, "\x80" + std::string(10, '\0') + "\5")), expected);
  const std::string pax = with_tar_field(data::tar_record("pax", "9 size=5\n"), 156, "x");
  EXPECT_EQ(read("x.tar", pax + with_tar_field(tar, 124, "00000000000")), expected);
}

TEST_F(Tar, ReadsTarsInsideItAsFoldersAndGoesOnWhereTwoWereJoined) {
  const std::string inner = tar_bytes({{"1.jpg", "one"}});
  EXPECT_EQ(read("x.tar", tar_bytes({{"n01.tar", inner}}) + inner), (Members{{"n01/1.jpg", "one"}, {"1.jpg", "one"}}));
  EXPECT_THAT(refusal("x.tar", tar_bytes({{"n01.tar", inner.substr(0, 513)}})),
              says("x.tar:n01.tar is cut short in its member 1.jpg"));
}

TEST_F(Tar, NamesTheArchiveAndTheMemberThatIsDamaged) {
  const std::string whole = tar_bytes(members);
  EXPECT_THAT(refusal("x.tar", whole.substr(0, 800)), says("x.tar is cut short in its member a/1.jpg"));
  EXPECT_THAT(refusal("x.tar", whole.substr(0, 1536)), says("x.tar is cut short after its member a/1.jpg"));
  EXPECT_THAT(refusal("x.tar", std::string(whole).replace(1540, 1, "?")), says("damaged header after its member a/1"));
  EXPECT_THAT(refusal("x.tar", whole.substr(0, 1536) + std::string(5 << 20, '\0')), says("only zeros after"));
  EXPECT_THAT(refusal("x.tar", tar_bytes({{"1.cls", "cat"}})), says("x.tar:1.cls holds 'cat'"));
}

TEST_F(Tar, GivesItsMembersOrAnInputErrorForAnyDamage) {
  const std::string pax = with_tar_field(data::tar_record("pax", "16 path=c/4.jpg\n"), 156, "x");
  const std::string whole = pax + tar_bytes({{"4", "four"}, {"n01.tar", tar_bytes(members)}});
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const std::string damaged = mutated(whole, seed, "01 7=\nxLK\x80");
    // Half of them get past the first checksum.
    error_of([&] { EXPECT_LE(read("x.tar", seed % 2 == 0 ? damaged : with_tar_field(damaged, 0, "")).size(), 4U); });
    const std::size_t cut = seed * 7 % (whole.size() - 512);
    EXPECT_THAT(refusal("x.tar", whole.substr(0, cut)), says("cut short")) << "cut at " << cut;
  }
}

}  // namespace
}  // namespace keel::test

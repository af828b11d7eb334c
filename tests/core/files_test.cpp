#include "core/files.h"

#include <sys/stat.h>

#include <optional>

#include "support/files.h"
#include "support/messages.h"

namespace keel::test {
namespace {

TEST(AtomicFile, LeavesTheOldFileAndNothingElseUntilItIsCommitted) {
  const TempFolder folder;
  const fs::path path = folder.write("file", "old");
  AtomicFile(path).write("abandoned");
  EXPECT_EQ(contents(path), "old");
  EXPECT_EQ(list_folder(folder.path()).size(), 1U);
  write_file(path, "new");
  EXPECT_EQ(contents(path), "new");
}

TEST(AtomicFile, TakesOverWhatAKilledWriterLeftButNothingOfALiveOne) {
  const TempFolder folder;
  const fs::path path = folder / "file.txt";
  folder.write("file.txt.partial", "left by a killed writer");
  std::optional<AtomicFile> first(path);
  first->write("first");
  write_file(path, "second");
  EXPECT_EQ(contents(path), "second");
  first->commit();
  EXPECT_EQ(contents(path), "first");
  AtomicFile third(path);
  first.reset();
  third.commit();
  EXPECT_EQ(list_folder(folder.path()).size(), 1U);
}

TEST(File, NamesAFullDiskAndItsFix) {
  EXPECT_THAT(error_of<Error>([] { File::open_to_append("/dev/full").write("x"); }),
              says("cannot write /dev/full", "No space left", "Free some space"));
}

TEST(File, RefusesWhatIsMissingTooLargeOrWouldBlock) {
  const TempFolder folder;
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { read_file(folder / "pipe", 10); }), says("is a pipe"));
  EXPECT_THAT(error_of([&] { read_file(folder.path(), 10); }), says("is a folder"));
  EXPECT_THAT(error_of([&] { read_file(folder / "absent", 10); }), says("absent", "Check the path"));
  EXPECT_THAT(error_of([&] { read_file(folder.write("big", "12345"), 4); }), says("has 5 B", "limit"));
}

TEST(File, ReadsAPartOrAsMuchOfItsStartAsThereIs) {
  const TempFolder folder;
  const File file = File::open_to_read(folder.write("file", "12345"));
  EXPECT_EQ(file.read(1, 3), "234");
  EXPECT_EQ(file.read_start(2), "12");
  EXPECT_EQ(file.read_start(9), "12345");
  EXPECT_THAT(error_of([&] { return file.read(3, 3); }), says("shrank"));
}

TEST(File, ARenameThatFailsNamesItsTargetAndKeepsItsSource) {
  const TempFolder folder;
  const fs::path from = folder.write("from", "new");
  EXPECT_THAT(error_of<Error>([&] { rename_file(from, folder / "absent/to"); }),
              says("cannot write", "absent/to", "Check the path"));
  rename_file(from, folder.write("to", "old"));
  EXPECT_EQ(contents(folder / "to"), "new");
}

TEST(File, HoldsItsLockUntilItCloses) {
  const TempFolder folder;
  {
    File first = File::open_to_append(folder / "lock");
    EXPECT_TRUE(first.try_lock());
    EXPECT_FALSE(File::open_to_append(folder / "lock").try_lock());
  }
  EXPECT_TRUE(File::open_to_append(folder / "lock").try_lock());
}

}  // namespace
}  // namespace keel::test

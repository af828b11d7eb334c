#include <gmock/gmock.h>

#include "support/program.h"

namespace keel::test {
namespace {

Exit list_commands(const Words& pages) {
  const TempFolder folder;
  const Surroundings surroundings{.folder = folder.path(), .program = source_file("scripts/check-manual.sh")};
  return Process(Words{"--list"} + pages, surroundings).wait();
}

TEST(ManualCommands, AreEachRunByATestOrAScriptOrSkippedWithAReason) {
  const Exit exit = list_commands({});
  EXPECT_EQ(exit.status, 0) << exit;
  EXPECT_THAT(exit.out, testing::HasSubstr("README.md: keel train"));
}

TEST(ManualCommands, AreReadFromShellBlocksWithoutCommentsAndWithContinuedLinesJoined) {
  const TempFolder folder;
  const fs::path page =
      folder.write("page.md", "```sh\n# first\nkeel plan \\\n  vit_tiny    # why\n```\n```text\nkeel 0.1.0\n```\n");
  EXPECT_EQ(list_commands({page.string()}).out, "page.md: keel plan vit_tiny\n    here\n");
}

TEST(ManualCommands, FailTheCheckWhereNothingRunsThem) {
  const TempFolder folder;
  const fs::path page = folder.write("page.md", "```sh\nkeel doctor\nmake install\nscripts/gone.sh\n```\n");
  const Exit exit = list_commands({page.string()});
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.err, testing::HasSubstr("nothing runs 2 of the manual's commands"));
  EXPECT_THAT(exit.out, testing::HasSubstr("make install\n    NOTHING runs it"));
}

}  // namespace
}  // namespace keel::test

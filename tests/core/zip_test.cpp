#include "core/zip.h"

#include <map>

#include "support/files.h"
#include "support/messages.h"

namespace keel::test {
namespace {

TEST(ZipWriter, WritesAlignedMembersThatTheReaderFindsAgain) {
  const TempFolder folder;
  const std::map<std::string, std::string> members{{"a/1", std::string(700, 'x')}, {"a/é", ""}, {"b", "three"}};
  ZipWriter zip(folder / "x.zip");
  for (const auto& [name, bytes] : members) zip.add(name, bytes);
  zip.commit();

  const File file = File::open_to_read(folder / "x.zip");
  std::map<std::string, std::string> found;
  list_zip(file, [&](std::string_view name, const ZipEntry& entry) {
    EXPECT_EQ(locate_zip_member(file, entry, "x.zip") % 64, 0) << name;
    found[std::string(name)] = read_zip_member(file, entry, "x.zip");
  });
  EXPECT_EQ(found, members);
}

}  // namespace
}  // namespace keel::test

#include <gmock/gmock.h>

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "docs/markdown.h"
#include "support/files.h"

namespace keel::test {
namespace {

/// As GitHub makes it.
std::string anchor_of(const std::string& heading) {
  std::string anchor;
  for (const unsigned char c : heading.substr(heading.find(' ') + 1)) {
    if (c == ' ') anchor += '-';
    if (std::isalnum(c) != 0 || c == '-' || c == '_') anchor += static_cast<char>(std::tolower(c));
  }
  return anchor;
}

bool resolves(const fs::path& page, const std::string& link) {
  const std::size_t hash = link.find('#');
  const fs::path target = hash == 0 ? page : page.parent_path() / link.substr(0, hash);
  if (!path_exists(target)) return false;
  return hash == std::string::npos || std::ranges::any_of(prose_lines(contents(target)), [&](const std::string& line) {
           return line.starts_with('#') && anchor_of(line) == link.substr(hash + 1);
         });
}

std::vector<std::string> dead_links(const fs::path& page) {
  std::vector<std::string> dead;
  for (const std::string& line : prose_lines(contents(page))) {
    for (const std::string& link : all_between(line, "](", ")")) {
      if (!link.starts_with("https://") && !resolves(page, link)) dead.push_back(link);
    }
  }
  return dead;
}

TEST(Links, AreDeadWithoutTheirPageOrHeading) {
  const TempFolder folder;
  folder.write("other.md", "## ImageNet's `classes`\n```sh\n# comment\n```\n");
  const fs::path page =
      folder.write("page.md", "# Top\n[a](#top) [b](other.md#imagenets-classes) [c](other.md#comment) [d](gone.md)\n");
  EXPECT_THAT(dead_links(page), testing::ElementsAre("other.md#comment", "gone.md"));
}

TEST(Links, OfTheManualAllResolve) {
  for (const char* folder : {".", "docs", "scripts", "tests", "tests/support/emulator", "tests/support/stand_in"}) {
    const std::vector<fs::path> pages = pages_in(source_file(folder));
    ASSERT_FALSE(pages.empty()) << folder;
    for (const fs::path& page : pages) EXPECT_THAT(dead_links(page), testing::IsEmpty()) << page;
  }
}

TEST(Links, OfTheReadmeReachEveryPage) {
  const std::vector<std::string> links = all_between(contents(source_file("README.md")), "](", ")");
  for (const fs::path& page : pages_in(source_file("docs"))) {
    EXPECT_THAT(links, testing::Contains("docs/" + page.filename().string()));
  }
}

}  // namespace
}  // namespace keel::test

#include <gtest/gtest.h>

#include <iterator>
#include <sstream>
#include <string>

#include "docs/markdown.h"
#include "support/files.h"

namespace keel::test {
namespace {

/// Counts as `wc -w` does.
std::ptrdiff_t count_words(const fs::path& page) {
  std::istringstream text(contents(page));
  return std::distance(std::istream_iterator<std::string>(text), std::istream_iterator<std::string>());
}

TEST(Manual, HasAtMostTwentyThousandWordsBesidesTheGeneratedKeyReference) {
  std::ptrdiff_t words = count_words(source_file("README.md"));
  for (const fs::path& page : pages_in(source_file("docs"))) {
    if (page.filename() != "keys.md") words += count_words(page);
  }
  EXPECT_LE(words, 20'000) << "Cut what nobody looks up, and move facts about the code into its comments.";
}

}  // namespace
}  // namespace keel::test

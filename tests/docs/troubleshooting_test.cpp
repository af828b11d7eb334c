#include <sstream>
#include <string>
#include <vector>

#include "docs/markdown.h"
#include "support/files.h"

namespace keel::test {
namespace {

/// The code that prints messages, without its comment lines, and with literals that go on in the next line joined.
std::string code_of_messages() {
  std::string code;
  for (const char* folder : {"src", "tools", "scripts/lib"}) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(source_file(folder))) {
      if (!entry.is_regular_file()) continue;
      std::istringstream file(contents(entry.path()));
      for (std::string line; std::getline(file >> std::ws, line);) {
        if (line.starts_with("//") || line.starts_with('#')) continue;
        if (code.ends_with("\"\n") && line.starts_with('"')) {
          code.resize(code.size() - 2);
          line.erase(0, 1);
        }
        code += line + "\n";
      }
    }
  }
  return code;
}

/// The fixed parts of the messages in the page's first column, where an ellipsis stands for what varies.
std::vector<std::string> quoted_fragments(const std::string& page) {
  std::vector<std::string> fragments;
  for (const std::string& line : prose_lines(page)) {
    if (!line.starts_with("| `")) continue;
    for (const std::string& message : all_between(first_between(line, "| ", " | "), "`", "`")) {
      const std::string_view ellipsis = " … ";
      std::size_t from = 0;
      for (std::size_t end = 0; end != std::string::npos; from = end + ellipsis.size()) {
        end = message.find(ellipsis, from);
        fragments.push_back(message.substr(from, end - from));
      }
    }
  }
  return fragments;
}

TEST(Troubleshooting, SplitsAMessageAtWhatVaries) {
  EXPECT_EQ(quoted_fragments("| Message | Fix |\n| `a b … c`, `d` | Use `e` |\n"),
            (std::vector<std::string>{"a b", "c", "d"}));
}

TEST(Troubleshooting, QuotesOnlyMessagesThatTheSourcesHave) {
  const std::string code = code_of_messages();
  const std::vector<std::string> fragments = quoted_fragments(contents(source_file("docs/troubleshooting.md")));
  ASSERT_FALSE(fragments.empty());
  for (const std::string& fragment : fragments) {
    EXPECT_TRUE(code.find(fragment) != std::string::npos) << "docs/troubleshooting.md quotes: " << fragment;
  }
}

}  // namespace
}  // namespace keel::test

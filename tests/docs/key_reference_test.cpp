#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "config/keys.h"
#include "docs/markdown.h"
#include "support/program.h"

namespace keel::test {
namespace {

constexpr const char* kRegenerate = "Run scripts/key-reference.sh.";

Exit write_key_reference(const fs::path& page) {
  const Surroundings surroundings{.folder = page.parent_path(),
                                  .program = source_file("scripts/key-reference.sh"),
                                  .environment = {{"KEEL", KEEL_PROGRAM}, {"KEEL_CUDA", "0"}}};
  return Process({page.string()}, surroundings).wait();
}

TEST(KeyReference, IsWhatItsScriptWrites) {
  const std::string manual = contents(source_file("docs/keys.md"));
  const TempFolder folder;
  const fs::path page = folder.write("keys.md", manual.substr(0, manual.find('\n')) + "\n| `stale.key` |\n");
  const Exit exit = write_key_reference(page);
  ASSERT_EQ(exit.status, 0) << exit;
  EXPECT_EQ(contents(page), manual) << kRegenerate;
}

TEST(KeyReference, LeavesAnotherPageAlone) {
  const TempFolder folder;
  const fs::path page = folder.write("notes.md", "# Notes\n");
  EXPECT_TRUE(fails_with(write_key_reference(page), 2, {"notes.md", "would be overwritten"}));
  EXPECT_EQ(contents(page), "# Notes\n");
}

TEST(KeyReference, GivesEachKeysDefaultValuesAndHelp) {
  const std::string manual = contents(source_file("docs/keys.md"));
  const auto bare = [](std::string value) {  // YAML and JSON differ in these alone
    std::erase_if(value, [](char c) { return c == ' ' || c == '"'; });
    if (const std::size_t at = value.find(".0e"); at != std::string::npos) value.erase(at, 2);
    return value;
  };
  for (const config::Key& key : config::all_keys()) {
    const auto row = first_between(manual, fmt::format("\n| `{}` | `", key.name), " |\n");
    const std::size_t end_of_default = row.find("` | ");
    ASSERT_NE(end_of_default, std::string::npos) << "There is no row for " << key.name << ". " << kRegenerate;
    EXPECT_EQ(bare(row.substr(0, end_of_default)), bare(key.default_value().dump())) << key.name << ". " << kRegenerate;
    EXPECT_EQ(row.substr(end_of_default), fmt::format("` | {} | {}", key.expected, key.help)) << kRegenerate;
  }
}

TEST(KeyReference, NamesTheKeysThatMayChangeOnAResume) {
  const std::string page = contents(source_file("docs/settings.md"));
  const std::string section = page.substr(page.find("## Change settings when you resume\n"));
  const std::vector<std::string> names = all_between(section.substr(section.find("\n- ")), "`", "`");
  const std::set<std::string> listed(names.begin(), names.end());
  std::set<std::string> neutral;
  for (const config::Key& key : config::all_keys()) {
    if (key.neutral) neutral.emplace(key.name);
  }
  EXPECT_EQ(listed, neutral) << "Mend the list at the end of docs/settings.md.";
}

}  // namespace
}  // namespace keel::test

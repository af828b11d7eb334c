#include "config/yaml_reader.h"

#include <fmt/format.h>

#include "config/config.h"
#include "config/stored.h"
#include "support/files.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

/// "key=value;" for each entry.
std::string flat(std::string_view yaml) {
  std::string text;
  for (const config::Entry& entry : config::read_yaml(yaml, "x.yaml")) {
    text += entry.key + "=" + entry.value.text() + ";";
  }
  return text;
}

std::string yaml_refusal(std::string_view yaml) {
  return error_of([&] { flat(yaml); });
}

std::string utf16(std::string_view ascii) {
  std::string bytes = "\xff\xfe";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

TEST(Yaml, ReadsAFileHoweverAnEditorSavedIt) {
  for (const std::string& text :
       {std::string("a:\n  b: 1\n  c: x\n"), std::string("\xef\xbb\xbf# note\r\na:\r\n  b: 1\r\n  c: x\r\n"),
        std::string("a:\r  b: 1\r  c: x\r"), std::string("---\na:  \n\t\n  b:\t1 # note\n  c: 'x'\n...\n"),
        std::string(R"({"a": {"b": 1, "c": "x"}})"), utf16("a:\r\n  b: 1\r\n  c: x")}) {
    EXPECT_EQ(flat(text), "a.b=1;a.c=x;") << text;
  }
  EXPECT_EQ(flat("# nothing\n"), "");
}

TEST(Yaml, ReadsTextPastedFromAWebPageAndKeepsItsValues) {
  EXPECT_EQ(flat("```yaml\na:\n\u00a0 b:\u00a0x\u00a0y\n```\n"), "a.b=x\u00a0y;");
}

TEST(Yaml, FollowsAnchorsAndMergeKeys) {
  EXPECT_EQ(flat("a: &shared {x: 1, y: [2, 3]}\nb:\n  <<: *shared\n  x: 4\n"), "a.x=1;a.y=[2, 3];b.x=4;b.y=[2, 3];");
}

TEST(Yaml, RefusesWhatIsNotOneMapOfSettings) {
  EXPECT_THAT(yaml_refusal("- 1\n- 2\n"), says("x.yaml:1", "key: value"));
  EXPECT_THAT(yaml_refusal("a: 1\n---\nb: 2\n"), says("x.yaml:3", "second YAML document"));
  EXPECT_THAT(yaml_refusal("a: [1, 2\n"), says("not valid YAML"));
  EXPECT_THAT(yaml_refusal("a: &a [*a]\n"), says("inside its own anchor"));
}

TEST(Yaml, RefusesInputBeyondItsLimits) {
  std::string bomb = "k0: &k0 [x, x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i) {
    bomb += fmt::format("k{0}: &k{0} [*k{1}, *k{1}, *k{1}, *k{1}, *k{1}, *k{1}]\n", i, i - 1);
  }
  EXPECT_THAT(yaml_refusal(bomb), says("aliases expanded", "10,000 values"));
  EXPECT_THAT(yaml_refusal("a: " + std::string(100000, '[')), says("limit of 16 levels"));

  const TempFolder folder;
  const fs::path big = folder.write("big.yaml", std::string(config::kMaxYamlBytes + 1, '#'));
  EXPECT_THAT(error_of([&] { config::Config{big.string()}; }), says("big.yaml", "limit", "256 KiB"));
}

TEST(Yaml, GivesSettingsOrAnInputErrorForAnyBytes) {
  const TempFolder folder;
  const auto dump_of = [&](const std::string& text) {
    return config::to_yaml(config::Config(folder.write("x.yaml", text).string()).settings());
  };
  const std::string valid =
      "base: [vit_tiny]\noutput: \"a b\"\nmodel: &m\n  width: 64  # note\n  image_size: [32, 48]\n"
      "optimizer: {lr: 1e-3, betas: '(0.9, 0.99)'}\nschedule:\n  milestones:\n    - 3\n";
  int accepted = 0;
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    std::string dump;
    error_of([&] { dump = dump_of(mutated(valid, seed, ":-[]{},&*!|>'\"#?%~ \n\t")); });
    if (dump.empty()) continue;
    ++accepted;
    EXPECT_EQ(dump_of(dump), dump) << "seed " << seed;
  }
  EXPECT_GT(accepted, 50);
}

}  // namespace
}  // namespace keel::test

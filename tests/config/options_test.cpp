// The keys that architectures declare. tests/models/staged_backbone_test.cpp follows them through the program.
#include "config/config.h"
#include "config/keys.h"
#include "config/stored.h"
#include "support/messages.h"

namespace keel::test {
namespace {

/// A declaration lasts as long as the process, so `body` gets a process of its own.
void in_own_process(void (*body)()) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((body(), std::_Exit(testing::Test::HasFailure() ? 1 : 0)), testing::ExitedWithCode(0), "");
}

TEST(Options, OfOneNameHaveEachArchitecturesOwnTypeDefaultAndRule) {
  in_own_process([] {
    config::declare_option("one", {"ratio", 2, "", {.max = 4}});
    config::declare_option("two", {"ratio", 0.5, "", {.max = 8}});
    const auto model = [](const std::vector<std::string>& words) { return config::Config({}, words).settings().model; };
    EXPECT_EQ(model({"model.arch=one"}).option<std::int64_t>("ratio"), 2);
    EXPECT_EQ(model({"model.arch=two"}).option<double>("ratio"), 0.5);
    EXPECT_EQ(model({"model.ratio=3", "model.arch=two"}).option<double>("ratio"), 3);
    EXPECT_THAT(error_of([&] { model({"model.ratio=9"}); }), says("model.ratio cannot be '9'"));
    EXPECT_FALSE(config::check_options(model({"model.arch=two", "model.ratio=6"})));
    EXPECT_THAT(config::check_options(model({"model.arch=one", "model.ratio=6"})).value_or(SettingProblem()).fix,
                says("a whole number at most 4"));

    const Settings stored = config::from_stored(config::to_stored({.model = {.arch = "two"}}), "");
    EXPECT_EQ(stored.model.options.at("ratio"), "0.5");
    EXPECT_THAT(config::changes_to_result(stored, {.model = model({"model.arch=two", "model.ratio=1"})}),
                testing::ElementsAre("model.ratio was 0.5, is 1.0"));
  });
}

TEST(Options, AreRefusedWithATakenOrMalformedNameOrABadDefault) {
  const auto refusal = [](const Option& option) {
    return error_of<Error>([&] { config::declare_option("mine", option); });
  };
  EXPECT_THAT(refusal({"width", 1}), says("cannot declare the key 'model.width'"));
  EXPECT_THAT(refusal({"a.b", 1}), says("cannot declare"));
  EXPECT_THAT(refusal({"ratio", 0, "", {.min = 1}}), says("breaks its own rule", "at least 1"));
  EXPECT_THAT(error_of<Error>([] { std::ignore = ModelSettings().option<bool>("ratio"); }), says("no valid option"));
}

}  // namespace
}  // namespace keel::test

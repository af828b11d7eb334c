#include "run/bottlenecks.h"

#include <gmock/gmock.h>

#include <functional>

namespace keel::test {
namespace {

std::vector<int> named_in_100_updates(const std::vector<std::int64_t>& images,
                                      const std::function<std::vector<double>(int)>& seconds) {
  run::Stragglers stragglers(images);
  std::vector<int> named;
  for (int update = 0; update < 100; ++update) {
    if (const auto slow = stragglers.add(seconds(update))) named.push_back(slow->rank);
  }
  return named;
}

TEST(Stragglers, AreNamedOnceEvenIfTheyNowAndThenKeepUp) {
  const auto seconds = [](int update) { return std::vector{1.0, 1.0, update % 20 == 3 ? 0.9 : 1.3}; };
  EXPECT_THAT(named_in_100_updates({4, 4, 4}, seconds), testing::ElementsAre(2));
}

TEST(Stragglers, AreNotRanksThatTakeTurnsOrHaveMoreToDoOrLagByLittle) {
  const auto always = [](const std::vector<double>& seconds) { return [=](int /*update*/) { return seconds; }; };
  const auto turns = [](int update) { return std::vector{update % 3 == 0 ? 2.0 : 0.5, 1.0}; };
  EXPECT_THAT(named_in_100_updates({4, 4}, turns), testing::IsEmpty());
  EXPECT_THAT(named_in_100_updates({3, 3, 4}, always({3, 3, 4.2})), testing::IsEmpty());
  EXPECT_THAT(named_in_100_updates({4, 4}, always({1, 1.1})), testing::IsEmpty());
  EXPECT_THAT(named_in_100_updates({4, 4}, always({0.001, 0.002})), testing::IsEmpty());
  EXPECT_THAT(named_in_100_updates({4}, always({9})), testing::IsEmpty());
}

}  // namespace
}  // namespace keel::test

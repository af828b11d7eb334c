#include "train/data_wait.h"

#include <gmock/gmock.h>

namespace keel::test {
namespace {

TEST(DataWait, IsToldAfterAWholeStretchAndEndsWithIt) {
  train::DataWait wait;
  wait.add(20, 20);
  EXPECT_EQ(wait.share(), std::nullopt);
  for (int batch = 0; batch < 4; ++batch) wait.add(5, 0);
  EXPECT_THAT(wait.share(), testing::Optional(0.5));
  for (int batch = 0; batch < 39; ++batch) wait.add(0.125, 0.02);
  EXPECT_THAT(wait.share(), testing::Optional(0.5));
  wait.add(0.125, 0.02);
  EXPECT_EQ(wait.share(), std::nullopt);
}

}  // namespace
}  // namespace keel::test

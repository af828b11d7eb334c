#include "run/bottlenecks.h"

#include <gmock/gmock.h>

#include "support/images.h"
#include "support/messages.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

TEST(DataWait, IsToldAfterAWholeWindowAndEndsWithIt) {
  run::DataWait wait;
  wait.add(20, 20);
  EXPECT_EQ(wait.share(), std::nullopt);
  for (int batch = 0; batch < 4; ++batch) wait.add(5, 0);
  EXPECT_THAT(wait.share(), testing::Optional(0.5));
  for (int batch = 0; batch < 39; ++batch) wait.add(0.125, 0.02);
  EXPECT_THAT(wait.share(), testing::Optional(0.5));
  wait.add(0.125, 0.02);
  EXPECT_EQ(wait.share(), std::nullopt);
}

using SlowData = Workspace;

// Decoding a batch takes some hundred times the work of this model's update.
TEST_F(SlowData, IsNamedWithWhatHelps) {
  const std::string large = encoded(noise_image({2000, 2000}, 1), ".png");
  for (const char* name : {"large/a/0.png", "large/b/0.png"}) folder.write(name, large);
  const Process process(training("run") + Words{"data.root=large", "data.holdout=0", "data.workers=0", "model.depth=1",
                                                "train.batch_size=2", "train.epochs=100000"},
                        surroundings);
  process.await(run("run").log(), "training is waiting for data");
  EXPECT_THAT(contents(run("run").log()), says("Raise data.workers (now 0)", "keel data pack"));
}

}  // namespace
}  // namespace keel::test

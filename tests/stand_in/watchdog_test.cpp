// Runs in which a GPU hangs, and runs that only look like it.
#include <csignal>
#include <thread>

#include "stand_in/workspace.h"

namespace keel::test {
namespace {

class HungGpu : public StandInWorkspace {
 protected:
  /// Also caches the kernels' results, or their checks would meet the faults.
  void train_soundly(const Words& more = {}) const { train("sound", vit + Words{"train.stop_after=1"} + more); }

  const Words vit{"model.arch=vit", "train.precision=fp32"};
};

TEST_F(HungGpu, EndsARunOfOneProcessWhichTheSameCommandResumes) {
  train_soundly();
  set_machine({{"update", "hang"}, {"sound_launches", 4}});
  // The host is in the next update by the time that it waits.
  EXPECT_TRUE(fails_with(keel(training("run") + vit + Words{"launch.timeout=2", "train.log_every=10"}), 1,
                         {"the GPU standin:1 has finished no work for 2 s", "in the optimiser, at update 5",
                          "keel doctor", "raise launch.timeout", "The same command resumes"}));
  EXPECT_THAT(contents(run("run").log()), says("has finished no work"));
  set_machine(nlohmann::json::object());
  EXPECT_THAT(train("run", vit).err, says("resuming after step 3"));
}

TEST_F(HungGpu, EndsAnEvaluationAndAPrediction) {
  train_soundly();
  const Words watched{"launch.devices=1", "launch.timeout=1"};
  set_machine({{"fused", "hang"}});
  EXPECT_TRUE(fails_with(keel(Words{"eval", "sound"} + watched), 1, {"standin:1 has finished no work for 1 s"}));
  const fs::path image = source_file("tests/fixtures/format1/data/val/light/0.pgm");
  skip_without_opencv();
  EXPECT_TRUE(fails_with(keel(Words{"predict", "sound", image} + watched), 1, {"has finished no work for 1 s"}));
}

TEST_F(HungGpu, IsNamedAmongRanksWhoseHostsHaveAllQueuedTheSame) {
  const Words two{"launch.devices=0,1"};
  train_soundly(two);
  for (const int gpu : {0, 1}) {
    set_machine({{"fused", "hang"}, {"faulty_gpu", gpu}, {"sound_launches", 30}});
    const std::string number = std::to_string(gpu);
    EXPECT_TRUE(fails_with(keel(training("run" + number) + vit + two + Words{"launch.timeout=3"}), 1,
                           {"the GPU of rank " + number, "standin:" + number, "has finished no work for 3 s"}));
  }
}

TEST_F(HungGpu, IsNotOneThatIsSlowOrShortOfMemoryOrWhoseProcessIsSuspended) {
  train_soundly();
  set_machine({{"update", "takes a second"}, {"event_shortages", 2}});
  const Words unbroken{"data.root=synthetic", "model.classes=2", "train.steps=4", "train.log_every=10"};
  Process process(training("run") + vit + unbroken + Words{"launch.timeout=3"}, surroundings);
  process.await(folder / "hanging", "\n");
  process.signal(SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(3500));
  process.signal(SIGCONT);
  const Exit exit = process.wait();
  EXPECT_EQ(exit.status, 0) << exit;
}

TEST_F(HungGpu, HasAWatchdogThatLeavesCtrlCAlone) {
  const Words endless = vit + Words{"train.epochs=1000"};
  Process process(training("run") + endless, surroundings);
  process.await(run("run").metrics(), "\n");
  process.signal(SIGINT);
  EXPECT_EQ(process.wait().status, -SIGINT);
  const std::size_t steps = rows("run", "train").size();
  EXPECT_THAT(train("run", endless + Words{"train.stop_after=" + std::to_string(steps + 1)}).err,
              says("resuming after step " + std::to_string(steps)));
}

}  // namespace
}  // namespace keel::test

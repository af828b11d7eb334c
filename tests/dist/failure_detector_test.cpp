#include "dist/watchdog/failure_detector.h"

#include <set>

#include "support/messages.h"

namespace keel::test {
namespace {

using dist::Phase;
using testing::IsEmpty;
using testing::Not;

/// Three ranks in the all-reduce of update 7, with a timeout of 10 s.
class FailureDetector : public testing::Test {
 protected:
  /// Lets time pass, in which all ranks but the silent ones beat, and the busy ones work. Returns the cause.
  std::string after(double seconds, const std::set<int>& silent = {}, const std::set<int>& busy = {}) {
    constexpr double kBeat = 0.25;
    for (int beat = 0; beat * kBeat < seconds; ++beat) {
      for (int rank = 0; rank < 3; ++rank) {
        heartbeats[rank].beats += silent.contains(rank) ? 0 : 1;
        heartbeats[rank].gpu_beats += working_gpus.contains(rank) ? 1 : 0;
        heartbeats[rank].ticks += busy.contains(rank) ? 1 : 0;
      }
      if (const auto failure = detector.update(heartbeats, kBeat)) return failure->cause;
    }
    return "";
  }

  std::set<int> working_gpus;
  dist::FailureDetector detector{3, {.timeout = 10, .to_join = 20}};
  std::vector<dist::Heartbeat> heartbeats{
      3, {.host = "gpu03", .pid = 9, .phase = Phase::kAllReduce, .update = 7, .ticks = 1, .collectives = 50}};
};

TEST_F(FailureDetector, NamesASilentRankAfterTheTimeoutEvenIfTheOthersStoodStillBefore) {
  heartbeats[1].phase = Phase::kLoading;
  heartbeats[1].collectives = 49;
  EXPECT_THAT(after(5), IsEmpty());
  EXPECT_THAT(after(9.5, {2}), IsEmpty());
  EXPECT_THAT(after(1, {2}),
              AllOf(says("rank 2 (pid 9 on gpu03)", "10 s", "in the all-reduce, at update 7"), Not(says("rank 1"))));
}

TEST_F(FailureDetector, NamesRanksThatFallSilentTogether) {
  after(1);
  after(0.5, {1});
  EXPECT_THAT(after(11, {1, 2}), says("rank 1 (", "rank 2 fell silent too"));
}

TEST_F(FailureDetector, NamesTheRankThatTheOthersWaitFor) {
  heartbeats[0].phase = Phase::kForward;  // its host has run ahead of its GPU
  heartbeats[0].collectives = 51;
  heartbeats[2].phase = Phase::kLoading;
  heartbeats[2].collectives = 49;
  EXPECT_THAT(after(9), IsEmpty());
  EXPECT_THAT(after(2), says("rank 2", "stuck for 10 s while loading, at update 7"));
}

class FailureDetectorOnGpus : public FailureDetector {
 protected:
  /// The GPUs wait in the all-reduce of update 5, two updates behind their hosts.
  FailureDetectorOnGpus() {
    for (dist::Heartbeat& heartbeat : heartbeats) {
      heartbeat.gpu_beats = 1;
      heartbeat.gpu_stage = {.phase = Phase::kAllReduce, .update = 5, .collectives = 40};
    }
  }
};

TEST_F(FailureDetectorOnGpus, NamesTheGpuThatHasDoneLeastEvenIfItsHostHasQueuedMost) {
  heartbeats[0].collectives = 49;
  heartbeats[1].gpu_stage = {.phase = Phase::kBackward, .update = 5, .collectives = 38};
  EXPECT_THAT(after(9), IsEmpty());
  EXPECT_THAT(after(2), says("the GPU of rank 1 (", "no work for 10 s", "in the backward pass, at update 5"));
}

TEST_F(FailureDetectorOnGpus, NamesTheHostWhoseGpuHasNothingToDo) {
  working_gpus = {2};
  heartbeats[2].phase = Phase::kLoading;
  heartbeats[2].collectives = 36;
  EXPECT_THAT(after(11), AllOf(says("rank 2", "stuck for 10 s while loading"), Not(says("GPU"))));
}

TEST_F(FailureDetectorOnGpus, BlamesNoneWhereAllWaitAlikeWhateverTheirHostsHaveQueued) {
  heartbeats[0].collectives = 49;
  EXPECT_THAT(after(11), says("none has moved", "in the all-reduce, at update 5"));
}

TEST_F(FailureDetector, BlamesNoRankWhereAllWaitAlike) {
  EXPECT_THAT(after(11), says("none has moved", "in the all-reduce"));
}

TEST_F(FailureDetector, TakesALongEvaluationForWork) {
  heartbeats[1].phase = Phase::kEvaluating;
  EXPECT_THAT(after(1000, {}, {1}), IsEmpty());
  EXPECT_THAT(after(11), says("rank 1", "while evaluating"));
}

TEST_F(FailureDetector, WarnsOfALongSaveAndGivesUpOnlyAfterAnHour) {
  heartbeats[0].phase = Phase::kSaving;
  const std::string log = log_of([&] { EXPECT_THAT(after(3500), IsEmpty()); });
  EXPECT_THAT(log, says("warning: rank 0", "while saving"));
  EXPECT_LT(std::ranges::count(log, '\n'), 12);
  EXPECT_THAT(after(200), says("rank 0", "stuck", "while saving"));
}

TEST_F(FailureDetector, TakesABrokenLinkForTheEffectOfARankThatFellSilent) {
  after(1);
  heartbeats[0].broken_link = "Connection closed by peer";
  EXPECT_THAT(after(3, {2}), AllOf(says("rank 2"), Not(says("rank 0")), Not(says("closed by peer"))));
}

TEST_F(FailureDetector, ReportsABrokenLinkBetweenRanksThatLive) {
  heartbeats[1].broken_link = "No route to host";
  EXPECT_THAT(after(3), says("rank 1", "No route to host"));
}

TEST_F(FailureDetector, NamesTheRanksThatNeverJoin) {
  EXPECT_THAT(after(19, {0, 2}), IsEmpty());
  EXPECT_THAT(after(2, {0, 2}), says("ranks 0, 2 of 3 did not join within 20 s"));
}

TEST_F(FailureDetector, ExpectsNothingOfRanksThatAreDone) {
  after(1);
  for (dist::Heartbeat& heartbeat : heartbeats) heartbeat.phase = Phase::kDone;
  EXPECT_THAT(after(100, {0, 1, 2}), IsEmpty());
}

}  // namespace
}  // namespace keel::test

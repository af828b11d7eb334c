#include "dist/watchdog/failure_detector.h"

#include <set>

#include "support/messages.h"

namespace keel::test {
namespace {

using dist::Phase;
using testing::IsEmpty;
using testing::Not;

/// Three ranks in the all-reduce of update 7, with a timeout of 10 s.
class Judging : public testing::Test {
 protected:
  /// Lets time pass, in which all ranks but the silent ones beat, and the busy ones work. Returns the cause.
  std::string after(double seconds, const std::set<int>& silent = {}, const std::set<int>& busy = {}) {
    constexpr double kBeat = 0.25;
    for (int beat = 0; beat * kBeat < seconds; ++beat) {
      for (int rank = 0; rank < 3; ++rank) {
        reports[rank].beats += silent.contains(rank) ? 0 : 1;
        reports[rank].gpu_beats += working_gpus.contains(rank) ? 1 : 0;
        reports[rank].ticks += busy.contains(rank) ? 1 : 0;
      }
      if (const auto failure = judge.consider(reports, kBeat)) return failure->cause;
    }
    return "";
  }

  std::set<int> working_gpus;
  dist::FailureDetector judge{3, {.timeout = 10, .to_join = 20}};
  std::vector<dist::Report> reports{
      3, {.host = "gpu03", .pid = 9, .phase = Phase::kAllReduce, .update = 7, .ticks = 1, .collectives = 50}};
};

TEST_F(Judging, NamesASilentRankAfterTheTimeoutEvenIfTheOthersStoodStillBefore) {
  reports[1].phase = Phase::kLoading;
  reports[1].collectives = 49;
  EXPECT_THAT(after(5), IsEmpty());
  EXPECT_THAT(after(9.5, {2}), IsEmpty());
  EXPECT_THAT(after(1, {2}),
              AllOf(says("rank 2 (pid 9 on gpu03)", "10 s", "in the all-reduce, at update 7"), Not(says("rank 1"))));
}

TEST_F(Judging, NamesRanksThatFallSilentTogether) {
  after(1);
  after(0.5, {1});
  EXPECT_THAT(after(11, {1, 2}), says("rank 1 (", "rank 2 fell silent too"));
}

TEST_F(Judging, NamesTheRankThatTheOthersWaitFor) {
  reports[0].phase = Phase::kForward;  // its host has run ahead of its GPU
  reports[0].collectives = 51;
  reports[2].phase = Phase::kLoading;
  reports[2].collectives = 49;
  EXPECT_THAT(after(9), IsEmpty());
  EXPECT_THAT(after(2), says("rank 2", "stuck for 10 s while loading, at update 7"));
}

class JudgingGpus : public Judging {
 protected:
  /// The GPUs wait in the all-reduce of update 5, two updates behind their hosts.
  JudgingGpus() {
    for (dist::Report& report : reports) {
      report.gpu_beats = 1;
      report.gpu_stage = {.phase = Phase::kAllReduce, .update = 5, .collectives = 40};
    }
  }
};

TEST_F(JudgingGpus, NamesTheGpuThatHasDoneLeastEvenIfItsHostHasQueuedMost) {
  reports[0].collectives = 49;
  reports[1].gpu_stage = {.phase = Phase::kBackward, .update = 5, .collectives = 38};
  EXPECT_THAT(after(9), IsEmpty());
  EXPECT_THAT(after(2), says("the GPU of rank 1 (", "no work for 10 s", "in the backward pass, at update 5"));
}

TEST_F(JudgingGpus, NamesTheHostWhoseGpuHasNothingToDo) {
  working_gpus = {2};
  reports[2].phase = Phase::kLoading;
  reports[2].collectives = 36;
  EXPECT_THAT(after(11), AllOf(says("rank 2", "stuck for 10 s while loading"), Not(says("GPU"))));
}

TEST_F(JudgingGpus, BlamesNoneWhereAllWaitAlikeWhateverTheirHostsHaveQueued) {
  reports[0].collectives = 49;
  EXPECT_THAT(after(11), says("none has moved", "in the all-reduce, at update 5"));
}

TEST_F(Judging, BlamesNoRankWhereAllWaitAlike) { EXPECT_THAT(after(11), says("none has moved", "in the all-reduce")); }

TEST_F(Judging, TakesALongEvaluationForWork) {
  reports[1].phase = Phase::kEvaluating;
  EXPECT_THAT(after(1000, {}, {1}), IsEmpty());
  EXPECT_THAT(after(11), says("rank 1", "while evaluating"));
}

TEST_F(Judging, WarnsOfALongSaveAndGivesUpOnlyAfterAnHour) {
  reports[0].phase = Phase::kSaving;
  const std::string log = log_of([&] { EXPECT_THAT(after(3500), IsEmpty()); });
  EXPECT_THAT(log, says("warning: rank 0", "while saving"));
  EXPECT_LT(std::ranges::count(log, '\n'), 12);
  EXPECT_THAT(after(200), says("rank 0", "stuck", "while saving"));
}

TEST_F(Judging, TakesABrokenLinkForTheEchoOfARankThatFellSilent) {
  after(1);
  reports[0].broken_link = "Connection closed by peer";
  EXPECT_THAT(after(3, {2}), AllOf(says("rank 2"), Not(says("rank 0")), Not(says("closed by peer"))));
}

TEST_F(Judging, ReportsABrokenLinkBetweenRanksThatLive) {
  reports[1].broken_link = "No route to host";
  EXPECT_THAT(after(3), says("rank 1", "No route to host"));
}

TEST_F(Judging, NamesTheRanksThatNeverJoin) {
  EXPECT_THAT(after(19, {0, 2}), IsEmpty());
  EXPECT_THAT(after(2, {0, 2}), says("ranks 0, 2 of 3 did not join within 20 s"));
}

TEST_F(Judging, ExpectsNothingOfRanksThatAreDone) {
  after(1);
  for (dist::Report& report : reports) report.phase = Phase::kDone;
  EXPECT_THAT(after(100, {0, 1, 2}), IsEmpty());
}

}  // namespace
}  // namespace keel::test

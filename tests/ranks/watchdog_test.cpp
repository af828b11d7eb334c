// Ranks that die, stop or hang, and ranks that are only slow.
#include <spdlog/fmt/fmt.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "dist/watchdog/waiting.h"
#include "support/messages.h"
#include "support/ranks.h"

namespace keel::test {
namespace {

using testing::Not;

class Watchdog : public RankWorkspace {
 protected:
  /// Sends the signal to one of three ranks, and expects one message that names it and no other.
  void expect_to_name(int rank, int signal, const Words& more, const Words& parts) {
    const std::string output = std::to_string(rank);
    Process process(training(output) + kLong + Words{"launch.ranks=3"} + more, surroundings);
    await_step(process, output, 3);
    dist::sleep_seconds(1);  // for its heartbeats to arrive
    std::vector<pid_t> pids = pids_of_ranks(run(output));
    kill(pids.at(rank), signal);
    const std::string who = fmt::format("rank {} (pid {} on ", rank, pids.at(rank));
    pids.push_back(process.pid());
    EXPECT_TRUE(all_end(pids));
    const Exit exit = process.wait();
    EXPECT_TRUE(fails_with(exit, 1, parts + Words{who, ", at update ", run(output).rank_log(rank).string()}));
    EXPECT_EQ(occurrences(exit.err.substr(exit.err.find("run folder: ")), "rank "), 1) << exit;
    EXPECT_THAT(contents(run(output).log()), says(who));
  }

  void expect_to_finish_after(int rank, int signal) {
    const Words settings{"launch.ranks=2", "train.epochs=12", "launch.max_restarts=1", "launch.timeout=4"};
    train("unbroken", settings);
    Process process(training("run") + settings, surroundings);
    await_step(process, "run", 23);
    kill(pids_of_ranks(run("run")).at(rank), signal);
    const Exit exit = process.wait();
    EXPECT_EQ(exit.status, 0) << exit;
    EXPECT_THAT(exit.err, says(fmt::format("warning: rank {} (pid", rank), "Restart 1 of 1", "resuming after step"));
    expect_same_run("run", "unbroken");
  }

  Exit with_fault(const nlohmann::json& fault, const Words& more = {}) {
    use_odd_program(fault);
    return keel(training("run") + Words{"model.arch=odd", "launch.ranks=2"} + more);
  }

  /// Until it is drained, the write of that file hangs, as on a slow disk.
  static fs::path block(const fs::path& file) {
    fs::path pipe = file.string() + std::string(AtomicFile::kSuffix);
    EXPECT_EQ(mkfifo(pipe.c_str(), 0600), 0);
    return pipe;
  }

  static void drain(const fs::path& pipe) { std::ostringstream() << std::ifstream(pipe).rdbuf(); }
};

TEST_F(Watchdog, EndsEveryRankAndNamesTheOneThatWasKilled) {
  for (const int rank : {0, 1, 2}) expect_to_name(rank, SIGKILL, {}, {"was killed by SIGKILL", "memory"});
}

TEST_F(Watchdog, NamesAStoppedRankAndNotThoseThatWaitForIt) {
  for (const int rank : {0, 2}) expect_to_name(rank, SIGSTOP, {"launch.timeout=3"}, {"has not answered for 3 s"});
}

TEST_F(Watchdog, RestartsAfterAKillToTheUnbrokenRunsWeights) { expect_to_finish_after(0, SIGKILL); }
TEST_F(Watchdog, RestartsAfterAStopToTheUnbrokenRunsWeights) { expect_to_finish_after(1, SIGSTOP); }

TEST_F(Watchdog, LeavesNoRankBehindWhenTheLauncherIsKilled) {
  Process process(training("run") + kLong + Words{"launch.ranks=3"}, surroundings);
  await_step(process, "run", 3);
  const std::vector<pid_t> ranks = pids_of_ranks(run("run"));
  kill(ranks.at(1), SIGSTOP);
  process.signal(SIGKILL);
  EXPECT_TRUE(all_end(ranks));
}

TEST_F(Watchdog, NamesARankThatLivesButIsStuck) {
  EXPECT_TRUE(fails_with(with_fault({{"fault", "hang"}, {"rank", 1}, {"pass", 4}}, {"launch.timeout=3"}), 1,
                         {"rank 1 (pid", "stuck for 3 s in the forward pass, at update 4"}));
}

TEST_F(Watchdog, GivesUpAfterItsRestarts) {
  const Exit exit = with_fault({{"fault", "crash"}, {"rank", 1}, {"pass", 2}}, {"launch.max_restarts=2"});
  EXPECT_TRUE(fails_with(exit, 1, {"rank 1 (pid", "killed by SIGSEGV in the forward pass, at update 2"}));
  EXPECT_EQ(occurrences(exit.err, "Restart "), 2);
}

TEST_F(Watchdog, PassesOnARanksOwnErrorWithoutEchoOrRestart) {
  const Exit exit = with_fault({{"fault", "throw"}, {"rank", 1}, {"pass", 4}}, {"launch.max_restarts=1"});
  EXPECT_TRUE(fails_with(exit, 1, {"rank 1 (pid", "): the odd backbone gives up.", "Ask it again."}));
  EXPECT_THAT(exit.err, Not(says("warning")));
}

TEST_F(Watchdog, TellsTheFaultsOfACardFromThoseOfALinkInNcclsErrors) {
  const std::vector<std::pair<std::string, Words>> errors{
      {"[PG ID 0] Process group watchdog thread terminated with exception: CUDA error: an illegal memory "
       "access\nAdvice",
       {"the GPU failed: CUDA error: an illegal memory access."}},
      {"NCCL error in: x.cpp:1, unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'",
       {"out of memory on the GPU"}},
      {"NCCL error: remote process exited\nLast error:\nNET/IB: retry exceeded",
       {"cannot exchange tensors", "NET/IB: retry exceeded"}}};
  for (const auto& [text, parts] : errors) {
    EXPECT_TRUE(
        fails_with(with_fault({{"fault", "NCCL"}, {"text", text}, {"rank", 1}}), 1, parts + Words{"rank 1 (pid"}));
  }
}

TEST_F(Watchdog, LetsACheckpointBeWrittenBeforeItEndsTheJob) {
  use_odd_program({{"fault", "throw"}, {"rank", 1}, {"pass", 2003}});
  const Words settings{"model.arch=odd", "launch.ranks=2", "data.root=synthetic", "train.checkpoint_every=2000"};
  Process process(training("run") + settings, surroundings);
  await_step(process, "run", 1);
  const fs::path pipe = block(run("run").checkpoint(2000));
  await_step(process, "run", 2002);
  dist::sleep_seconds(1);
  std::thread reader(drain, pipe);
  EXPECT_TRUE(fails_with(process.wait(), 1, {"gives up"}));
  EXPECT_THAT(run("run").list_checkpoints(), testing::ElementsAre(run("run").checkpoint(2000)));
  if (path_exists(pipe)) std::ofstream{pipe};  // lets the reader go
  reader.join();
}

TEST_F(Watchdog, RestartsWithTheSettingsThatItBeganWithAndStopsWhereTheySay) {
  fs::create_directory(folder / "run");
  const fs::path pipe = block(run("run").model());
  Process process(training("run") + Words{"launch.ranks=2", "launch.max_restarts=1", "train.stop_after=5"},
                  surroundings);
  process.await(run("run").log(), "step 5: saved");
  dist::sleep_seconds(0.5);  // until it hangs in the pipe
  folder.write("small.yaml", "edited: meanwhile");
  fs::remove(pipe);
  kill(pids_of_ranks(run("run")).at(0), SIGKILL);
  const Exit exit = process.wait();
  EXPECT_THAT(exit.err, says("Restart 1 of 1", "saved and stopped after step 5"));
  EXPECT_EQ(exit.status, 0);
}

TEST_F(Watchdog, LetsRankZeroSaveWhenAnotherFailsInAnEvaluation) {
  EXPECT_TRUE(
      fails_with(with_fault({{"fault", "throw"}, {"rank", 1}, {"evaluating", true}}), 1, {"rank 1", "gives up"}));
  EXPECT_THAT(run("run").list_checkpoints(), testing::ElementsAre(run("run").checkpoint(10)));
}

TEST_F(Watchdog, TakesALongEvaluationForNoHang) {
  const Exit exit = with_fault({{"fault", "slow"}, {"ms", 900}, {"rank", 1}, {"evaluating", true}},
                               {"launch.timeout=3", "train.micro_batch=1", "train.epochs=1", "train.ema_decay=null"});
  EXPECT_EQ(exit.status, 0) << exit;  // rank 1 takes 4.5 s for its 5 images
}

TEST_F(Watchdog, TakesALongSaveForNoHangButSaysSo) {
  fs::create_directory(folder / "run");
  const fs::path pipe = block(run("run").model());
  Process process(training("run") + Words{"launch.ranks=2", "launch.timeout=2"}, surroundings);
  process.await(run("run").log(), "while saving, at update 20; its disk may be slow");
  drain(pipe);
  EXPECT_EQ(process.wait().status, 0);
}

TEST_F(Watchdog, DoesNotCountTimeForWhichTheWholeJobIsSuspended) {
  Process process(training("run") + kLong + Words{"launch.ranks=2", "launch.timeout=3"}, surroundings);
  await_step(process, "run", 3);
  std::vector<pid_t> pids = pids_of_ranks(run("run"));
  pids.push_back(process.pid());
  for (const pid_t pid : pids) kill(pid, SIGSTOP);
  dist::sleep_seconds(4);
  for (const pid_t pid : pids) kill(pid, SIGCONT);
  await_step(process, "run", static_cast<int>(rows("run", "train").size()) + 30);
  process.signal(SIGTERM);
  EXPECT_EQ(process.wait().status, -SIGTERM);
}

TEST_F(Watchdog, NamesARankThatIsAlwaysTheSlowest) {
  const Exit exit = with_fault({{"fault", "slow"}, {"ms", 50}, {"rank", 1}},
                               {"train.steps=40", "train.log_every=7", "train.batch_size=8", "train.micro_batch=1"});
  EXPECT_EQ(occurrences(exit.err, "is always the slowest"), 1) << exit;
  EXPECT_THAT(exit.err, says("warning: rank 1 (cpu on "));
}

TEST_F(Watchdog, NeedNotWaitForACheckpointSinceTrainingGoesOnWhileItIsWritten) {
  use_odd_program({{"fault", "slow"}, {"ms", 20}});
  Process process(training("run") + Words{"model.arch=odd", "data.root=synthetic", "train.checkpoint_every=100"},
                  surroundings);
  await_step(process, "run", 1);
  const fs::path pipe = block(run("run").checkpoint(100));
  await_step(process, "run", 110);
  EXPECT_TRUE(run("run").list_checkpoints().empty());
  drain(pipe);
  process.await(run("run").log(), "step 100: saved");
}

}  // namespace
}  // namespace keel::test

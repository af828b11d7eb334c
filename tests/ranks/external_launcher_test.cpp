// Ranks that another launcher has started.
#include <spdlog/fmt/fmt.h>

#include <csignal>

#include "support/messages.h"
#include "support/ranks.h"

namespace keel::test {
namespace {

class ExternalRanks : public RankWorkspace {
 protected:
  void expect_a_run_like_keels_own(const std::string& launcher, const Words& options) {
    const fs::path program = program_or_skip(launcher);
    train("own", {"launch.ranks=2"});
    const std::string keel = std::exchange(surroundings.program, program);
    succeed(options + Words{keel} + training("run") + Words{"train.stop_after=7"});
    const Exit exit = succeed(options + Words{keel} + training("run") + Words{"--json"});
    EXPECT_EQ(json_lines(exit.out).size(), 1U);
    EXPECT_EQ(occurrences(exit.err, "summed over 2 ranks"), 1) << exit;
    expect_same_run("run", "own");
  }

  /// As srun does on one machine, except that nothing ends the others when one has failed.
  [[nodiscard]] std::vector<std::unique_ptr<Process>> start_tasks(const Words& arguments,
                                                                  const std::vector<int>& tasks = {0, 1, 2}) const {
    std::vector<std::unique_ptr<Process>> started;
    for (const int task : tasks) {
      Surroundings own = surroundings;
      own.environment.insert({{"SLURM_JOB_ID", "7"},
                              {"SLURM_STEP_ID", "0"},
                              {"SLURM_STEP_NUM_TASKS", "3"},
                              {"SLURM_STEP_NUM_NODES", "1"},
                              {"SLURM_PROCID", std::to_string(task)},
                              {"SLURM_LOCALID", std::to_string(task)},
                              {"TMPDIR", temporary.path()}});
      started.push_back(std::make_unique<Process>(arguments, own));
    }
    return started;
  }

  /// Their output together, and the status that they all have.
  static Exit wait_for(const std::vector<std::unique_ptr<Process>>& tasks) {
    Exit all;
    for (const auto& task : tasks) {
      const Exit exit = task->wait();
      EXPECT_TRUE(task == tasks.front() || exit.status == all.status) << exit;
      all = {exit.status, all.out + exit.out, all.err + exit.err};
    }
    return all;
  }

  void expect_one_to_name(int rank, int signal, const Words& more) {
    const std::string output = std::to_string(rank);
    auto tasks = start_tasks(training(output) + kLong + more);
    await_step(*tasks.front(), output, 30);
    const std::unique_ptr<Process> victim = std::move(tasks.at(rank));
    std::erase(tasks, nullptr);
    victim->signal(signal);
    EXPECT_TRUE(all_end({tasks.front()->pid(), tasks.back()->pid()}));
    EXPECT_TRUE(fails_with(wait_for(tasks), 1, {fmt::format("rank {} (pid {} on ", rank, victim->pid())}));
  }

  TempFolder temporary;
};

TEST_F(ExternalRanks, OfTorchrunTrainAndResume) {
  expect_a_run_like_keels_own("torchrun", {"--standalone", "--no-python", "--nproc-per-node=2"});
}

TEST_F(ExternalRanks, OfMpirunTrainAndResume) {
  expect_a_run_like_keels_own("mpirun", {"--allow-run-as-root", "--oversubscribe", "-n", "2"});
}

TEST_F(ExternalRanks, OfSrunFindAFreePortAndLeaveNoFileBehind) {
  const Exit exit = wait_for(start_tasks(training("run")));
  EXPECT_EQ(exit.status, 0) << exit;
  EXPECT_EQ(occurrences(exit.err, "finished at step 20"), 1);
  EXPECT_THAT(list_folder(temporary.path()), testing::IsEmpty());
  train("own", {"launch.ranks=3"});
  expect_same_run("run", "own");
}

TEST_F(ExternalRanks, ThatEachHaveTheirOwnOutputOrAreToldToStandAloneAreSeparateJobs) {
  std::vector<std::unique_ptr<Process>> sweep;
  for (const int task : {0, 1, 2}) {
    const std::string number = std::to_string(task);
    sweep.push_back(std::move(start_tasks(training(number) + Words{"train.seed=" + number}, {task}).front()));
  }
  const Exit exit = wait_for(sweep);
  EXPECT_EQ(occurrences(exit.err, "finished at step 20"), 3) << exit;
  EXPECT_EQ(wait_for(start_tasks(training("alone") + Words{"train.seed=2", "launch.standalone=true"}, {2})).status, 0);
  expect_same_run("2", "alone");
}

TEST_F(ExternalRanks, NameARankThatWasKilledInOneMessage) {
  for (const int rank : {0, 2}) expect_one_to_name(rank, SIGKILL, {});
}

TEST_F(ExternalRanks, NameARankThatWasStoppedInOneMessage) {
  for (const int rank : {0, 1}) expect_one_to_name(rank, SIGSTOP, {"launch.timeout=3"});
}

TEST_F(ExternalRanks, RefuseBadInputInOneMessage) {
  EXPECT_TRUE(fails_with(wait_for(start_tasks(training("run") + Words{"train.epoch=3"})), 2, {"train.epochs"}));
  EXPECT_TRUE(fails_with(wait_for(start_tasks(training("run") + Words{"data.root=nowhere"})), 2, {"does not exist"}));
  EXPECT_TRUE(fails_with(wait_for(start_tasks(training("run") + Words{"train.batch_size=2"})), 2, {"fewer ranks"}));
}

TEST_F(ExternalRanks, TurnAwayARankOfAJobOfAnotherSize) {
  const auto tasks = start_tasks(training("run"), {0});
  surroundings.environment["SLURM_STEP_NUM_TASKS"] = "4";
  EXPECT_TRUE(fails_with(wait_for(start_tasks(training("run"), {3})), 2, {"rank 3 is one of 4", "has 3 ranks"}));
}

TEST_F(ExternalRanks, NameARankThatNeverJoins) {
  const Words command = training("run") + Words{"launch.timeout=4"};
  EXPECT_TRUE(fails_with(wait_for(start_tasks(command, {0, 1})), 2, {"rank 2 of 3 did not join within 4 s"}));
  EXPECT_TRUE(
      fails_with(wait_for(start_tasks(command, {1, 2})), 2, {"could not reach the master", "rank 0 has started"}));
}

}  // namespace
}  // namespace keel::test

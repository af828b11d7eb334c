// Several machines: launchers with folders of their own, on loopback or in network namespaces.
#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <csignal>

#include "dist/launch/network.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/ranks.h"

namespace keel::test {
namespace {

class Machines : public RankWorkspace {
 protected:
  Machines() {
    for (const char* name : {"data", "small.yaml"}) fs::copy(folder / name, far / name, fs::copy_options::recursive);
  }

  [[nodiscard]] std::unique_ptr<Process> start(int machine, const Words& more = {},
                                               const Words& command = training("run")) const {
    Surroundings there = surroundings;
    if (machine != 0) there.folder = far.path();
    const Words launch{"launch.nodes=2", "launch.master=" + master, "launch.node_rank=" + std::to_string(machine)};
    return std::make_unique<Process>(prefixes.at(machine) + command + launch + more, there);
  }

  /// Machine 1 starts first.
  [[nodiscard]] std::array<Exit, 2> on_both(const Words& first, const Words& second,
                                            const Words& command = training("run")) const {
    const auto other = start(1, second, command);
    const Exit exit = start(0, first, command)->wait();
    return {exit, other->wait()};
  }

  void expect_both_to_succeed(const Words& more) const {
    for (const Exit& exit : on_both(more, more)) EXPECT_EQ(exit.status, 0) << exit;
  }

  TempFolder far;
  std::string master = "127.0.0.1:" + std::to_string(free_port());
  std::array<Words, 2> prefixes;
};

TEST_F(Machines, MayHaveDifferentNumbersOfRanksAndOtherPaths) {
  fs::rename(far / "data", far / "elsewhere");
  const auto [first, second] = on_both({}, {"launch.ranks=2", "data.root=elsewhere", "output=other"});
  EXPECT_THAT(first.err, says("summed over 3 ranks")) << second;
  EXPECT_EQ(second.status, 0);
  EXPECT_EQ(second.out, "");
  train("one", {"launch.ranks=3"});
  expect_same_run("run", "one");

  const auto evaluated = on_both({}, {"data.root=elsewhere"}, {"eval", "run", "--json"});
  EXPECT_EQ(json_lines(evaluated[0].out).at(0).at("top1"), rows("one", "eval").back().at("top1")) << evaluated[0];
}

TEST_F(Machines, NameTheirDifferencesOnBoth) {
  write_classes(far, "more/train", {"a", "b", "c"}, 15);
  fs::copy(far / "data", far / "renamed", fs::copy_options::recursive);
  fs::rename(far / "renamed/val/a/0.png", far / "renamed/val/b/new.png");
  const std::vector<std::pair<Words, Words>> differences{
      {{"optimizer.lr=0.1", "train.log_every=2"},
       {"settings of rank 1", "optimizer.lr is 0.1, not 0.002", "train.log_every is 2"}},
      {{"data.root=more"}, {"rank 1 on", "training images in data.root", "same data set"}},
      {{"data.root=renamed"}, {"rank 1 on", "9 validation images"}},
      {{"data.root=nowhere"}, {"rank 1 (pid", "does not exist"}},
      {{"launch.nodes=3"}, {"launch.nodes is 3 on machine 1", "but 2 on machine 0"}}};
  for (const auto& [difference, parts] : differences) {
    for (const Exit& exit : on_both({}, difference)) EXPECT_TRUE(fails_with(exit, 2, parts));
    EXPECT_FALSE(path_exists(folder / "run") || path_exists(far / "run"));
  }
}

TEST_F(Machines, NameOneThatNeverJoins) {
  const Words three{"launch.nodes=3", "launch.timeout=5"};
  for (const Exit& exit : on_both(three, three)) {
    EXPECT_TRUE(fails_with(exit, 2, {"machine 2 of 3 did not join within 5 s", "launch.node_rank=2"}));
  }
}

TEST_F(Machines, NameAMasterThatIsNotThere) {
  EXPECT_TRUE(fails_with(start(1, {"launch.timeout=1"})->wait(), 2,
                         {"could not reach the master at " + master, "connection refused"}));
}

TEST_F(Machines, NameAPortThatAnotherProgramHasTaken) {
  const dist::Listener other = dist::listen_at({dist::kLoopback, 0});
  master = other.address.text();
  const auto [first, second] = on_both({}, {"launch.timeout=1"});
  EXPECT_TRUE(fails_with(first, 2, {"the port of " + master + " is taken", "launch.master="}));
  EXPECT_TRUE(fails_with(second, 2, {master, "does not answer as Keel does"}));
  close(other.descriptor);
}

TEST_F(Machines, TurnAwayASecondOneWithTheSameNumberAndStopTogetherAtASignalToEither) {
  const auto first = start(0, kLong), second = start(1, kLong);
  await_step(*first, "run", 3);
  EXPECT_TRUE(fails_with(start(1, kLong)->wait(), 2, {"has a machine 1 already", "launch.node_rank"}));
  second->signal(SIGINT);
  const Exit exit = first->wait();
  EXPECT_THAT(exit.err, says("saved and stopped"));
  EXPECT_EQ(exit.status, -SIGINT);
  EXPECT_EQ(second->wait().status, -SIGINT);
}

TEST_F(Machines, AllEndSoonAfterEitherLauncherIsKilled) {
  for (const int killed : {0, 1}) {
    fs::remove_all(folder / "run");
    const std::array launchers{start(0, kLong), start(1, kLong)};
    await_step(*launchers[0], "run", 3);
    std::vector<pid_t> pids = pids_of_ranks(run("run"));
    pids.push_back(launchers.at(1 - killed)->pid());
    launchers.at(killed)->signal(SIGKILL);
    EXPECT_TRUE(all_end(pids));
    EXPECT_TRUE(
        fails_with(launchers.at(1 - killed)->wait(), 1, {killed == 0 ? "machine 0, the master" : "rank 1 (pid"}));
  }
}

TEST_F(Machines, MeetAgainForTheNextCommandWhileTheMasterIsStillEnding) {
  const auto master_of_first = start(0);
  EXPECT_EQ(start(1)->wait().status, 0);
  const auto other = start(1, {"output=next", "launch.timeout=20"});
  EXPECT_EQ(master_of_first->wait().status, 0);
  EXPECT_EQ(start(0, {"output=next", "launch.timeout=20"})->wait().status, 0);
  EXPECT_EQ(other->wait().status, 0);
}

TEST_F(Machines, RestartTogether) {
  const Words settings{"train.epochs=12", "launch.max_restarts=1"};
  train("unbroken", settings + Words{"launch.ranks=2"});
  const std::array launchers{start(0, settings), start(1, settings)};
  await_step(*launchers[0], "run", 23);
  kill(pids_of_ranks(run("run")).at(1), SIGKILL);
  for (const auto& launcher : launchers) {
    const Exit exit = launcher->wait();
    EXPECT_EQ(exit.status, 0) << exit;
    EXPECT_THAT(exit.err, says("warning: rank 1 (pid", "Restart 1 of 1"));
  }
  expect_same_run("run", "unbroken");
}

/// Each machine in a network namespace of its own, with one cable between them.
class Hosts : public Machines {
 protected:
  void SetUp() override {
    const fs::path program = std::exchange(surroundings.program, program_or_skip("ip"));
    for (const int machine : {0, 1}) {
      const Exit made = keel({"netns", "add", name(machine)});
      if (made.status != 0) GTEST_SKIP() << "more rights are needed, for network namespaces: " << made.err;
      prefixes.at(machine) = {"netns", "exec", name(machine), program};
    }
    const Exit cable = keel({"-n", name(0), "link", "add", "cable", "type", "veth", "peer", "cable", "netns", name(1)});
    if (cable.status != 0) GTEST_SKIP() << "more rights are needed, for a veth pair: " << cable.err;
    for (const int machine : {0, 1}) {
      succeed({"-n", name(machine), "address", "add", fmt::format("10.7.0.{}/24", machine + 1), "dev", "cable"});
      for (const char* link : {"lo", "cable"}) succeed({"-n", name(machine), "link", "set", link, "up"});
    }
    master = "10.7.0.1:29500";
  }

  void TearDown() override {
    for (const int machine : {0, 1}) {
      if (!prefixes.at(machine).empty()) succeed({"netns", "delete", name(machine)});
    }
  }

  static std::string name(int machine) { return fmt::format("keel-test-{}-{}", getpid(), machine); }
};

TEST_F(Hosts, TrainAndResumeWithNoSharedFolderAndMatchOneHost) {
  expect_both_to_succeed({"train.stop_after=7"});
  expect_both_to_succeed({});
  EXPECT_THAT(contents(run("run").log()), says("resuming after step 7"));
  EXPECT_EQ(list_folder(far / "run").size(), 1U);
  EXPECT_THAT(contents(io::RunFiles(far / "run").rank_log(1)), says("step 20: loss"));
  succeed(prefixes[0] + training("one") + Words{"launch.ranks=2"});
  expect_same_run("run", "one");
}

TEST_F(Hosts, BothEndWithAMessageWhenTheirLinkIsCut) {
  const Words settings = kLong + Words{"launch.timeout=4"};
  const auto first = start(0, settings), second = start(1, settings);
  await_step(*first, "run", 3);
  succeed({"-n", name(1), "link", "set", "cable", "down"});
  EXPECT_TRUE(fails_with(first->wait(), 1, {"rank 1 (pid", "has not answered", "link"}));
  EXPECT_TRUE(fails_with(second->wait(), 1, {"machine 0, the master at " + master, "has not answered", "link"}));
  EXPECT_TRUE(all_end(pids_of_ranks(run("run"))));
}

TEST_F(Hosts, OutlastALongOutageWithTheirRestarts) {
  const Words settings{"train.epochs=30", "launch.timeout=4", "launch.max_restarts=9"};
  const auto first = start(0, settings), second = start(1, settings);
  await_step(*first, "run", 60);
  succeed({"-n", name(1), "link", "set", "cable", "down"});
  first->await(run("run").log(), "did not join within 4 s (launch.timeout). Restart 2 of 9");
  succeed({"-n", name(1), "link", "set", "cable", "up"});
  for (const Exit& exit : {first->wait(), second->wait()}) EXPECT_EQ(exit.status, 0) << exit;
  EXPECT_EQ(rows("run", "train").size(), 300U);
}

TEST_F(Hosts, NameAMasterThatTheyCannotReachOrThatTheyAreNot) {
  EXPECT_TRUE(fails_with(start(1, {"launch.node_rank=null"})->wait(), 2, {"not this machine", "launch.node_rank"}));
  master = "10.8.0.1:29500";
  EXPECT_TRUE(fails_with(start(1, {"launch.timeout=1"})->wait(), 2, {master, "network is unreachable"}));
  master = "no-such-host:29500";
  EXPECT_TRUE(fails_with(start(1, {"launch.timeout=1"})->wait(), 2, {master, "the name is not known"}));
}

}  // namespace
}  // namespace keel::test

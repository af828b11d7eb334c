// Keel's launcher on one machine: what it starts, what it prints, and how it stops.
#include <csignal>
#include <fstream>

#include "core/system/machine.h"
#include "core/text.h"
#include "support/messages.h"
#include "support/ranks.h"

namespace keel::test {
namespace {

using testing::Not;

class Launcher : public RankWorkspace {
 protected:
  /// To the launcher alone, or as a terminal does to all.
  void expect_one_save(int signal, bool to_all) {
    Process process(training("run") + kLong + Words{"launch.ranks=2"}, surroundings);
    await_step(process, "run", 13);
    const std::vector<pid_t> ranks = pids_of_ranks(run("run"));
    process.signal(signal);
    for (const pid_t pid : to_all ? ranks : std::vector<pid_t>()) kill(pid, signal);
    const Exit exit = process.wait();
    EXPECT_EQ(exit.status, -signal) << exit;
    EXPECT_EQ(occurrences(exit.err, "saved and stopped"), 1) << exit;
    const auto step = std::ssize(rows("run", "train"));
    EXPECT_EQ(run("run").list_checkpoints().at(0), run("run").checkpoint(step));
    EXPECT_EQ(occurrences(contents(run("run").log()), "saved " + run("run").checkpoint(step).string()), 1);
    EXPECT_TRUE(all_end(ranks));
  }
};

TEST_F(Launcher, SavesOnceAtCtrlC) { expect_one_save(SIGINT, /*to_all=*/true); }
TEST_F(Launcher, PassesSigtermOn) { expect_one_save(SIGTERM, /*to_all=*/false); }
TEST_F(Launcher, SavesAndStopsAtSigusr1) { expect_one_save(SIGUSR1, /*to_all=*/false); }

TEST_F(Launcher, SavesWhenOnlyOneRankGetsASignal) {
  Process process(training("run") + kLong + Words{"launch.ranks=3"}, surroundings);
  await_step(process, "run", 3);
  kill(pids_of_ranks(run("run")).at(2), SIGTERM);
  const Exit exit = process.wait();
  EXPECT_EQ(exit.status, -SIGTERM);
  EXPECT_THAT(exit.err, says("saved and stopped"));
}

TEST_F(Launcher, LetsOnlyRankZeroPrintAndKeepsTheOutputOfEach) {
  const Exit exit = train("run", {"launch.ranks=2", "launch.threads=auto", "--json"});
  EXPECT_EQ(json_lines(exit.out).size(), 1U);
  for (const char* part : {"model: ", "rank 0: pid", "rank 1: pid", "finished at step 20"}) {
    EXPECT_EQ(occurrences(exit.err, part), 1) << exit;
  }
  const std::int64_t share = std::max<std::int64_t>(usable_cores() / 2, 1);
  EXPECT_THAT(exit.err, says(count_of(share, "thread"), count_of(std::min<std::int64_t>(share, 16), "worker")));
  EXPECT_THAT(contents(run("run").rank_log(1)), says("rank 1: pid", "step 20: loss"));
  EXPECT_TRUE(path_exists(run("run").rank_log(0)));
}

TEST_F(Launcher, IsNotNeededForOneRank) {
  Process process(training("run") + kLong, surroundings);
  await_step(process, "run", 1);
  EXPECT_THAT(pids_of_ranks(run("run")), testing::ElementsAre(process.pid()));
  EXPECT_THAT(contents(run("run").log()), Not(says("Gloo")));
}

TEST_F(Launcher, RefusesBadInputInOneMessageBeforeAnythingIsWritten) {
  const std::vector<std::pair<Words, Words>> mistakes{
      {{"data.root=nowhere"}, {"error: command line: data.root is", "does not exist"}},
      {{"train.batch_size=2"}, {"train.batch_size is 2", "some of the 3", "use launch.ranks=2"}},
      {{"model.width=33"}, {"model.width"}},
      {{"launch.node_rank=1"}, {"launch.node_rank is 1, but launch.nodes is 1"}},
      {{"launch.nodes=2"}, {"launch.master is not set"}},
      {{"launch.nodes=2", "launch.master=gpu01"}, {"not HOST:PORT"}}};
  for (const auto& [mistake, parts] : mistakes) {
    EXPECT_TRUE(fails_with(keel(training("run") + Words{"launch.ranks=3"} + mistake), 2, parts));
    EXPECT_FALSE(path_exists(folder / "run"));
  }
}

/// The local addresses of the TCP sockets on which those processes listen, as /proc has them.
Words listening_addresses(const std::vector<pid_t>& pids) {
  std::string sockets;
  std::error_code ignored;
  for (const pid_t pid : pids) {
    for (const auto& entry : list_folder("/proc/" + std::to_string(pid) + "/fd")) {
      sockets += fs::read_symlink(entry, ignored);
    }
  }
  Words addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream file(table);
    for (std::string line; std::getline(file, line);) {
      Words fields = split(line, ' ');
      std::erase(fields, "");
      if (fields.at(3) == "0A" && occurrences(sockets, "socket:[" + fields.at(9) + "]") > 0) {
        addresses.push_back(fields.at(1));
      }
    }
  }
  return addresses;
}

TEST_F(Launcher, ListensOnLoopbackAloneAndLeavesRoomForAnotherJob) {
  Process process(training("first") + kLong + Words{"launch.ranks=2"}, surroundings);
  await_step(process, "first", 1);
  std::vector<pid_t> pids = pids_of_ranks(run("first"));
  pids.push_back(process.pid());
  EXPECT_THAT(listening_addresses(pids),
              AllOf(testing::SizeIs(testing::Ge(3)), Each(testing::StartsWith("0100007F:"))));
  train("second", {"launch.ranks=2"});

  EXPECT_TRUE(fails_with(keel(training("first") + kLong + Words{"launch.ranks=2"}), 2, {"in use by another process"}));
  EXPECT_THAT(contents(run("first").log()) + contents(run("first").rank_log(1)), Not(says("in use")));
}

TEST_F(Launcher, ServesAProgramThatMakesUpItsOwnArguments) {
  use_odd_program();
  const Exit exit = succeed({"twice"});
  EXPECT_EQ(occurrences(exit.err, "finished at step 20"), 1);
  EXPECT_THAT(exit.out, says("{\"images\":9,"));
}

TEST_F(Launcher, LetsTheDoctorTimeAnAllReduce) {
  std::vector<nlohmann::json> found =
      json_lines(succeed({"doctor", "--json", "launch.ranks=3", "launch.devices=cpu"}).out);
  std::erase_if(found, [](const nlohmann::json& row) { return row.at("subject") != "ranks"; });
  ASSERT_EQ(found.size(), 1U);
  const nlohmann::json& row = found.front();
  EXPECT_EQ(row.at("ranks"), 3);
  EXPECT_NEAR(row.at("gb_per_s").get<double>() * row.at("ms").get<double>() * 1e6,
              row.at("bytes").get<double>() * 4 / 3, 1);
}

}  // namespace
}  // namespace keel::test

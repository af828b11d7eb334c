#include "dist/launch/assignment.h"

#include <spdlog/fmt/fmt.h>

#include "core/text.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/program.h"

namespace keel::test {
namespace {

dist::Environment environment_of(const Words& variables) {
  dist::Environment environment;
  for (const std::string& word : variables) {
    environment[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return environment;
}

/// "RANK/SIZE LOCAL_RANK PLACE", or "alone".
std::string role_under(const std::string& variables, const Words& settings = {}) {
  const dist::Environment environment = environment_of(split(variables, ' '));
  const config::Config config({}, settings);
  const auto own = dist::read_assignment(environment);
  if (!own || dist::leaves_ranks_to_keel(*own, config.settings().launch)) return "alone";
  const dist::RendezvousEndpoint place = dist::rendezvous_endpoint(*own, config, environment);
  return fmt::format("{}/{} {} {}{}", own->rank, own->world_size, own->local_rank,
                     place.address ? place.address->text() : "any port", place.is_served ? " served" : "");
}

const std::string kTorchrun = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=gpu01 MASTER_PORT=29500";
const std::string kMpirun = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1";
const std::string kSbatch = "SLURM_JOB_ID=77 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NNODES=2";
const std::string kSrun =
    kSbatch + " SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=6 SLURM_LOCALID=2 SLURM_STEP_NODELIST=gpu[03-04]";

TEST(Assignment, ComesFromTheInnermostLauncher) {
  const std::vector<std::pair<std::string, std::string>> table{
      {"HOME=/", "alone"},
      {"RANK=0", "alone"},
      {"RANK=0 WORLD_SIZE=1", "alone"},
      {"RANK= WORLD_SIZE=", "alone"},
      {"RANK=0 WORLD_SIZE=1 LOCAL_RANK=0", "0/1 0 any port"},
      {kTorchrun, "5/8 1 gpu01:29500"},
      {kTorchrun + " LOCAL_WORLD_SIZE=8", "5/8 1 127.0.0.1:29500"},
      {kTorchrun + " TORCHELASTIC_USE_AGENT_STORE=True", "5/8 1 gpu01:29500 served"},
      {kSrun + " " + kTorchrun, "5/8 1 gpu01:29500"},
      {kMpirun + " OMPI_COMM_WORLD_LOCAL_SIZE=2", "1/2 1 any port"},
      {kSrun + " " + kMpirun + " MASTER_ADDR=gpu09 MASTER_PORT=7000", "1/2 1 gpu09:7000"},
      {kSrun + " PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", "1/2 1 any port"},
      {"PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 MASTER_ADDR=gpu09 MASTER_PORT=7000",
       "3/4 1 gpu09:7000"},
      {kSrun + " SLURM_STEP_NUM_NODES=1 PMI_RANK=6 PMI_SIZE=8", "6/8 2 any port"},
      {"PMI_RANK=1 PMI_SIZE=2", "1/2 1 any port"},
      {"PMI_RANK=0 PMI_SIZE=1", "alone"},
      {kSbatch, "alone"},
      {kSrun + " SLURM_PTY_PORT=4000", "alone"},
      {kSrun + " SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0", "alone"},
      {kSrun + " SLURM_STEP_NUM_NODES=1", "6/8 2 any port"}};
  for (const auto& [variables, role] : table) EXPECT_EQ(role_under(variables), role) << variables;
}

TEST(Assignment, UnderSrunFindsTheStoreOnTheFirstMachineAtAPortOfTheJob) {
  EXPECT_THAT(role_under(kSrun), testing::MatchesRegex("6/8 2 gpu03:2[0-9]{4}"));
  EXPECT_NE(role_under(kSrun), role_under(kSrun + " SLURM_JOB_ID=78"));
  EXPECT_NE(role_under(kSrun), role_under(kSrun + " SLURM_STEP_ID=1"));
  EXPECT_EQ(role_under(kSrun, {"launch.master=ib03:4000"}), "6/8 2 ib03:4000");
}

TEST(Assignment, LeavesTheRanksToKeelWhereEachMachineHasOneProcessAndItsNumber) {
  const Words machines{"launch.nodes=2", "launch.node_rank=1", "launch.master=a:1"};
  EXPECT_EQ(role_under(kSrun + " SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=0", machines), "alone");
  EXPECT_EQ(role_under(kSrun, machines), "6/8 2 a:1");
}

TEST(Assignment, NamesAVariableThatMakesNoSense) {
  const std::vector<std::pair<std::string, std::string>> table{
      {kTorchrun + " RANK=8", "RANK is '8', not a whole number from 0 to 7"},
      {kTorchrun + " WORLD_SIZE=many", "WORLD_SIZE is 'many'"},
      {kTorchrun + " MASTER_PORT=70000", "MASTER_PORT is '70000'"},
      {kMpirun, "launch.master is not set"},
      {"KEEL_RANK=1", "not by Keel's launcher"}};
  for (const auto& row : table) EXPECT_THAT(error_of([&] { role_under(row.first); }), says(row.second));
}

TEST(Assignment, ReachesARankOfKeelsLauncherWithEveryByteOfItsArguments) {
  const dist::Assignment sent{.rank = 3,
                              .world_size = 4,
                              .rendezvous = {.store = {"::1", 9}},
                              .gpu = 2,
                              .arguments = {"keel", "", "caf\xe9=\n"}};
  const auto got = dist::read_assignment(environment_of(dist::to_variables(sent) + split(kTorchrun, ' ')))
                       .value_or(dist::Assignment{});
  EXPECT_EQ(std::tie(got.rank, got.world_size, got.rendezvous.store, got.gpu, got.arguments),
            std::tie(sent.rank, sent.world_size, sent.rendezvous.store, sent.gpu, sent.arguments));
}

TEST(HostList, BeginsWithItsFirstHost) {
  EXPECT_EQ(dist::first_host_of("gpu3"), "gpu3");
  EXPECT_EQ(dist::first_host_of("a-1,b[2-3]"), "a-1");
  EXPECT_EQ(dist::first_host_of("gpu[09,11-14],login"), "gpu09");
  EXPECT_EQ(dist::first_host_of("rack[2-3]-n[007-012].ib"), "rack2-n007.ib");

  for (int i = 0; i < 500; ++i) {
    const std::string host = dist::first_host_of(mutated("rack[2-3]-n[007,012],b", i, "[],-0"));
    EXPECT_EQ(host.find_first_of("[],"), std::string::npos) << host;
  }
}

TEST(Address, ReadsWhatPeopleType) {
  EXPECT_EQ(dist::Address::parse(" gpu-01.lab:29500 "), (dist::Address{"gpu-01.lab", 29500}));
  EXPECT_EQ(dist::Address::parse("tcp://10.0.0.1:1"), (dist::Address{"10.0.0.1", 1}));
  EXPECT_EQ(dist::Address::parse("[fd00::2]:65535"), (dist::Address{"fd00::2", 65535}));
  for (const char* text :
       {"", "host", ":80", "host:", "host:0", "host:65536", "host:8x", "a b:80", "fd00::2", "[]:80"}) {
    EXPECT_EQ(dist::Address::parse(text), std::nullopt) << text;
  }
}

TEST(Address, ReadsBackWhateverItHasAccepted) {
  int accepted = 0;
  for (int i = 0; i < 2000; ++i) {
    const auto address =
        dist::Address::parse(mutated(i % 2 == 0 ? "tcp://gpu-01.lab:29500" : "[fd00::2%eth0]:2950", i, "[]:.%09 "));
    if (!address) continue;
    ++accepted;
    EXPECT_EQ(dist::Address::parse(address->text()), address);
  }
  EXPECT_GT(accepted, 20);
}

}  // namespace
}  // namespace keel::test

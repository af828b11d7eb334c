#include "dist/launch/placement.h"

#include "support/messages.h"
#include "support/program.h"

namespace keel::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

/// A card of each architecture, in a build for sm_80 and sm_90.
Platform machine_with(const std::vector<int>& architectures) {
  const auto built = Architectures::parse("8.0 9.0");
  Platform platform{.runtime = 13000, .driver = 13000, .keel = built, .libtorch = built};
  for (const int architecture : architectures) {
    const auto index = static_cast<c10::DeviceIndex>(platform.gpus.size());
    platform.gpus.push_back({.device = {c10::kCUDA, index}, .name = "Card", .architecture = architecture});
  }
  return platform;
}

Words placed(const Platform& platform, const Words& settings) {
  const dist::RankRequest demand{.command = Words{"keel", "train", "my run.yaml"} + settings, .splits_batch = true};
  Words names;
  for (const c10::Device device : dist::place_ranks(config::Config({}, settings), platform, demand)) {
    names.push_back(device.str());
  }
  return names;
}

TEST(Placement, GivesEachRankItsOwnDevice) {
  const std::vector<std::tuple<std::vector<int>, Words, Words>> table{
      {{}, {}, {"cpu"}},
      {{}, {"launch.ranks=3"}, {"cpu", "cpu", "cpu"}},
      {{90}, {}, {"cuda:0"}},
      {{90, 90, 80}, {}, {"cuda:0", "cuda:1", "cuda:2"}},
      {{90, 90, 90}, {"launch.ranks=2"}, {"cuda:0", "cuda:1"}},
      {{90, 90, 90}, {"launch.devices=2,0"}, {"cuda:2", "cuda:0"}},
      {{90, 90, 90}, {"launch.devices=[cuda:1, 2]", "launch.ranks=1"}, {"cuda:1"}},
      {{90, 90}, {"launch.devices=cpu", "launch.ranks=3"}, {"cpu", "cpu", "cpu"}},
      {{61, 90, 90}, {}, {"cuda:1", "cuda:2"}},
      {{61, 61}, {}, {"cpu"}},
      {{90, 90, 90}, {"train.batch_size=2"}, {"cuda:0", "cuda:1"}}};
  for (const auto& [cards, settings, devices] : table) {
    EXPECT_EQ(placed(machine_with(cards), settings), devices) << testing::PrintToString(settings);
  }
}

TEST(Placement, SaysWhichGpusItLeavesOut) {
  EXPECT_THAT(log_of([] { placed(machine_with({61, 90}), {}); }), says("left out", "cuda:0", "sm_61"));
  EXPECT_THAT(log_of([] { placed(machine_with({90, 90}), {"train.batch_size=1"}); }), says("only 1 of the 2 GPUs"));
  EXPECT_THAT(log_of([] { placed(machine_with({90, 90}), {}); }), IsEmpty());
}

TEST(Placement, RefusesWhatCannotWorkWithWhatWould) {
  const std::vector<std::tuple<std::vector<int>, Words, Words>> table{
      {{90, 90}, {"launch.ranks=8", "train.seed=1"}, {"is 8", "only 2 GPUs", "Use launch.ranks=2"}},
      {{90}, {"launch.ranks=2"}, {"is only 1 GPU", "launch.ranks=1"}},
      {{90, 90, 90}, {"launch.devices=1", "launch.ranks=2"}, {"only 1 GPU (launch.devices=1)"}},
      {{90, 90}, {"launch.devices=1,0,1"}, {"two ranks cannot share cuda:1", "launch.devices=0,1"}},
      {{90, 90}, {"launch.devices=0,2"}, {"the last visible GPU is cuda:1", "launch.devices=0,1"}},
      {{90, 90}, {"launch.devices=GPU-8f6a"}, {"UUIDs go in CUDA_VISIBLE_DEVICES"}},
      {{90, 61}, {"launch.devices=0,1"}, {"cuda:1", "too old"}},
      {{}, {"launch.devices=0,1"}, {"launch.devices=cpu"}},
      {{}, {"launch.ranks=3", "train.batch_size=2"}, {"train.batch_size is 2", "some of the 3", "launch.ranks=2"}}};
  for (const auto& row : table) {
    const std::string error = error_of([&] { placed(machine_with(std::get<0>(row)), std::get<1>(row)); });
    for (const std::string& part : std::get<2>(row)) EXPECT_THAT(error, says(part));
  }
}

/// What the ranks of another launcher find on a machine, if each sees the GPUs of those UUIDs.
std::vector<dist::RankPlacement> placements_of(const std::vector<Words>& visible, const std::string& host = "gpu03") {
  std::vector<dist::RankPlacement> placements;
  for (const Words& uuids : visible) {
    const Platform platform = machine_with(std::vector(uuids.size(), 90));
    const c10::Device device = dist::place_rank(config::Config(), platform, static_cast<int>(placements.size()));
    placements.push_back({.host = host,
                          .device = device.str(),
                          .gpu_uuid = device.is_cpu() ? "" : uuids.at(static_cast<std::uint8_t>(device.index())),
                          .gpus = std::ssize(uuids),
                          .machine = host});
  }
  return placements;
}

std::string check_of(const std::vector<dist::RankPlacement>& placements,
                     dist::Launcher launcher = dist::Launcher::kSrun) {
  std::string error;
  const std::string log = log_of([&] { error = error_of([&] { dist::check_placements(placements, launcher); }); });
  return error.starts_with("(nothing") ? log : error;
}

TEST(Placement, FollowsAnotherLaunchersBindingOfGpus) {
  const auto devices = [](const std::vector<dist::RankPlacement>& placements) {
    Words found;
    for (const dist::RankPlacement& placement : placements) {
      found.push_back(placement.device + " " + placement.gpu_uuid);
    }
    EXPECT_THAT(check_of(placements), IsEmpty());
    return found;
  };
  EXPECT_THAT(devices(placements_of({{"a", "b"}, {"a", "b"}})), ElementsAre("cuda:0 a", "cuda:1 b"));
  EXPECT_THAT(devices(placements_of({{"b", "a"}, {"b", "a"}})), ElementsAre("cuda:0 b", "cuda:1 a"));
  EXPECT_THAT(devices(placements_of({{"a"}, {"b"}, {"c"}})), ElementsAre("cuda:0 a", "cuda:0 b", "cuda:0 c"));
}

TEST(Placement, FindsRanksThatShareAGpuByItsUuid) {
  const auto eight_on_two = placements_of(std::vector(8, Words{"a", "b"}));
  EXPECT_THAT(check_of(eight_on_two, dist::Launcher::kTorchrun),
              says("8 ranks would share 2 GPUs on gpu03", "--nproc-per-node 2"));
  EXPECT_THAT(check_of(eight_on_two, dist::Launcher::kMpirun), says("ppr:2:node"));
  EXPECT_THAT(check_of(placements_of({{"a"}, {"a"}})), says("2 ranks would share 1 GPU", "--ntasks-per-node=1"));
  EXPECT_THAT(check_of(placements_of({{"a", "b"}, {"b", "a"}})), says("2 ranks would share 1 GPU"));
  EXPECT_THAT(check_of(placements_of({{"a", "b", "c"}, {"a", "b", "c"}})),
              says("warning: gpu03 has 2 ranks for 3 GPUs"));
}

TEST(Placement, RefusesMachinesThatDifferInProgramOrKindOfDevice) {
  std::vector placements{placements_of({{"a"}}).front(), placements_of({{"a"}}, "gpu04").front()};
  EXPECT_THAT(check_of(placements), IsEmpty());
  placements[1] = placements_of({{}}, "gpu04").front();
  EXPECT_THAT(check_of(placements), says("rank 1 on gpu04 would compute on cpu", "keel doctor"));
  placements[1].program = "keel 9 eval";
  EXPECT_THAT(check_of(placements), says("rank 1 on gpu04 runs keel 9 eval"));
}

TEST(Placement, SharesCoresAmongTheRanksThatMayUseThem) {
  const dist::RankPlacement free{.machine = "a", .affinity = "all"}, bound{.machine = "a", .affinity = "some"};
  const std::vector<dist::RankPlacement> placements{free, free, free, bound, {.machine = "b", .affinity = "all"}};
  EXPECT_EQ(dist::share_of_cores(placements, 0, 16), 5);
  EXPECT_EQ(dist::share_of_cores(placements, 1, 2), 1);
  EXPECT_EQ(dist::share_of_cores(placements, 3, 4), 4);
  EXPECT_EQ(dist::share_of_cores(placements, 4, 16), 16);
}

}  // namespace
}  // namespace keel::test

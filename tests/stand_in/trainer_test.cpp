// What only the stand-in can show of a run: its waits and contexts, and other cards, drivers and faults.
#include <list>

#include "stand_in/workspace.h"
#include "support/models.h"
#include "support/ranks.h"
#include "support/stand_in/stand_in.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using testing::ElementsAre;

class Runs : public StandInWorkspace {
 protected:
  nlohmann::json counts_of(const std::string& output, const Words& more) {
    set_machine({{"report", true}});
    const Words steps{"data.root=synthetic", "model.classes=1000", "train.batch_size=2", "train.micro_batch=1"};
    return nlohmann::json::parse(split(trim(train(output, steps + more).err), '\n').back());
  }

  /// With the operators that the stand-in could not defer, which would hide a fault of order.
  static int waits_in(const nlohmann::json& counts) {
    return counts.at("waits").get<int>() + counts.at("run_at_once").get<int>();
  }

  Exit start_on(const nlohmann::json& machine, const Words& more = {}) {
    set_machine(machine);
    fs::remove_all(folder / "run");
    return keel(training("run") + Words{"model.arch=vit", "train.stop_after=1"} + more);
  }
};

TEST_F(Runs, NeverWaitForTheDeviceBetweenLogLines) {
  for (const auto& [arch, precision] : {std::pair{"vit", "fp32"}, {"vrwkv6", "bf16"}, {"vrwkv7", "fp16"}}) {
    const auto waits = [&, arch = std::string(arch), precision = std::string(precision)](int steps, int log_every) {
      const Words settings{"model.arch=" + arch, "train.precision=" + precision, "train.steps=" + std::to_string(steps),
                           "train.log_every=" + std::to_string(log_every)};
      return waits_in(counts_of(arch + std::to_string(steps) + "-" + std::to_string(log_every), settings));
    };
    const int for_one_line = waits(1, 10);
    EXPECT_EQ(waits(6, 10), for_one_line) << arch;
    EXPECT_EQ(waits(6, 2), for_one_line + 2) << arch;
  }
}

TEST_F(Runs, WithMuonOrLambAndBinaryCrossEntropyNeverWaitEither) {
  // A card before sm_80 has no bf16 for Muon's iteration.
  for (const auto& [name, card] : {std::pair{"muon", 90}, {"muon", 75}, {"lamb", 90}}) {
    const auto waits = [&, optimizer = std::string(name), architecture = card](const std::string& steps) {
      set_machine({{"report", true}, {"architecture", architecture}});
      const Exit exit =
          train(fmt::format("{}{}{}", optimizer, architecture, steps),
                {"data.root=synthetic", "model.arch=vit", "model.depth=1", "model.classes=10", "train.precision=fp16",
                 "optimizer.name=" + optimizer, "train.loss=bce", "train.log_every=10", "train.steps=" + steps});
      return waits_in(nlohmann::json::parse(split(trim(exit.err), '\n').back()));
    };
    EXPECT_EQ(waits("4"), waits("1")) << name << card;
  }
}

TEST_F(Runs, OfDistillationNeverWaitForTheDeviceBetweenLogLinesEither) {
  counts_of("teacher", {"model.arch=vit", "model.patch_size=2", "train.steps=1"});
  for (const std::string method : {"features", "logits"}) {
    const auto waits = [&](const std::string& steps) {
      const Words settings{"distill.teacher=teacher", "distill.method=" + method, "model.classes=null",
                           "train.steps=" + steps, "train.log_every=10"};
      return waits_in(counts_of(method + steps, settings));
    };
    EXPECT_EQ(waits("6"), waits("1")) << method;
  }
}

TEST_F(Runs, OfDistillationResizeTokensAndMasksWithoutWaiting) {
  counts_of("teacher", {"model.arch=vit", "model.pre_norm=true", "model.patch_size=8", "train.steps=1"});
  const auto waits = [&](const std::string& steps) {
    return waits_in(
        counts_of(steps, {"distill.teacher=teacher", "model.classes=null", "model.image_size=12", "model.patch_size=2",
                          "model.arch=vit", "distill.mask_ratio=1,1", "train.steps=" + steps, "train.log_every=10"}));
  };
  EXPECT_EQ(waits("4"), waits("1"));
}

TEST_F(Runs, WithGrowingImagesResizePositionsAndChangeTheirSizeWithoutWaiting) {
  const auto waits = [&](const std::string& output, const Words& more) {
    return waits_in(counts_of(output, Words{"model.arch=vit", "train.steps=2", "train.log_every=10"} + more));
  };
  EXPECT_EQ(waits("growing", {"train.progressive=true", "train.progressive_sides=0.67,1"}), waits("full", {}));
}

TEST_F(Runs, SendEachBatchOnTheCopyStreamAndTouchNoOtherGpu) {
  const nlohmann::json counts = counts_of("run", {"train.steps=3", "augment.erase=1"});
  for (const char* key : {"side_copies", "stream_waits", "recorded_blocks"}) {
    EXPECT_EQ(counts.at(key), 12) << key;  // pixels, and noise
  }
  EXPECT_EQ(counts.at("contexts"), 0b10);
}

TEST_F(Runs, OnTwoGpusOpenOneEachAndReduceOncePerUpdateWithoutWaiting) {
  const auto counts_of_rank = [&](const std::string& output, int rank) {
    return nlohmann::json::parse(split(trim(contents(run(output).rank_log(rank))), '\n').back());
  };
  const Words two{"launch.devices=0,1", "train.batch_size=6", "train.log_every=10"};
  EXPECT_EQ(counts_of("one", two + Words{"train.steps=1"}).at("contexts"), 0);  // the launcher's
  counts_of("four", two + Words{"train.steps=4", "launch.compression=bf16"});
  std::int64_t parameters = 0;
  for (const auto& [name, tensor] : read_tensors(run("one").model())) parameters += tensor.numel();
  for (const int rank : {0, 1}) {
    EXPECT_EQ(counts_of_rank("four", rank).at("contexts"), 1 << rank);
    EXPECT_EQ(counts_of_rank("four", rank).at("waits"), counts_of_rank("one", rank).at("waits"));
    EXPECT_EQ(counts_of_rank("one", rank).at("reduced_bytes"), parameters * 4);
    EXPECT_EQ(counts_of_rank("four", rank).at("reduced_bytes"), 4 * parameters * 2);
  }
}

TEST_F(Runs, UnderAnotherLauncherRefuseToShareAGpuBeforeOpeningIt) {
  const std::string port = std::to_string(free_port());
  std::list<Process> ranks;
  for (const char* rank : {"0", "1", "2"}) {
    Surroundings own = surroundings;
    own.environment.insert({{"RANK", rank},
                            {"LOCAL_RANK", rank},
                            {"WORLD_SIZE", "3"},
                            {"LOCAL_WORLD_SIZE", "3"},
                            {"MASTER_ADDR", "localhost"},
                            {"MASTER_PORT", port}});
    ranks.emplace_back(training("run") + Words{"launch.devices=auto"}, own);
  }
  EXPECT_TRUE(fails_with(ranks.front().wait(), 2, {"3 ranks would share 2 GPUs", "--nproc-per-node 2"}));
  EXPECT_EQ(ranks.back().wait().err, "");
}

TEST_F(Runs, PredictAsTheCpuDoes) {
  fs::copy(source_file("tests/fixtures/format1"), folder / "old", fs::copy_options::recursive);
  skip_without_opencv();

  const Exit exit =
      succeed({"predict", "old/run", "old/data/val/light/0.pgm", "--logits", "--json", "launch.devices=1"});
  EXPECT_THAT(exit.err, says("standin:1", "fp32"));
  EXPECT_THAT(json_lines(exit.out).at(0).at("logits").get<std::vector<double>>(),
              testing::Pointwise(testing::DoubleNear(1e-5), {-0.162546, 0.146424}));
}

TEST_F(Runs, CountAnFp16OverflowAsAFailureOnlyAtTheSmallestScale) {
  const Words fp16{"model.arch=vit", "train.precision=fp16", "train.max_skipped=2", "train.epochs=10"};
  const Exit exit = keel(training("run") + fp16 + Words{"data.std=1e-6,1e-6,1e-6"});  // every pass overflows
  EXPECT_TRUE(fails_with(exit, 1, {"step 18", "2 skipped updates in a row at the smallest loss scale"}));
  EXPECT_THAT(warnings(exit), ElementsAre(says("step 17")));
  EXPECT_THAT(contents(run("run").log()), says("step 1: fp16 overflowed", "falls to 32768"));
  const std::vector<double> scales = figures("run", "train", "loss_scale");
  for (int step = 0; step < 18; ++step) EXPECT_EQ(scales.at(step), std::max(65536 >> step, 1));
}

TEST_F(Runs, TakeEveryGpuAndItsFastestPrecisionUnderAuto) {
  const Exit exit = start_on({{"architecture", 80}}, {"launch.devices=auto", "train.tf32=true"});
  EXPECT_THAT(exit.err, says("device standin:0", "device standin:1", "sm_80", "bf16, TF32 on"));
  EXPECT_THAT(start_on({{"architecture", 70}}, {"train.tf32=true"}).err, says("fp16, TF32 off"));
}

TEST_F(Runs, TakeAGpuByItsNameInPyTorch) {
  const nlohmann::json machine = nlohmann::json::object();
  EXPECT_THAT(start_on(machine, {"launch.devices=cuda:1"}).err, says("device standin:1"));
  EXPECT_THAT(start_on(machine, {"launch.devices=CUDA"}).err, says("device standin:0"));
}

TEST_F(Runs, RefuseAGpuThatTheyCannotUseAndUnderAutoWarnOfIt) {
  const std::vector<std::pair<nlohmann::json, Words>> machines{
      {{{"gpus", 0}, {"driver", 0}}, {"libcuda.so.1", "Install the driver"}},
      {{{"gpus", 0}, {"driver", 12050}}, {"up to 12.5", "too old", "CUDA 13.0", "Update the driver"}},
      {{{"gpus", 0}, {"driver", 11040}}, {"up to 11.4", "525 or later"}},
      {{{"architecture", 61}}, {"sm_61", "too old for Keel", "V100"}},
      {{{"gpus", 0}, {"failure", "system not yet initialized"}}, {"system not yet initialized", "nvidia-smi"}},
      {{{"gpus", 0}, {"runtime", 0}}, {"no GPU support", "has the NVIDIA driver", "KEEL_CUDA=1"}},
      {{{"architecture", 100}}, {"sm_100", "build of LibTorch", "sm_90, sm_120", "a LibTorch that has this card"}},
      {{{"architecture", 80}, {"keel", "9.0+PTX"}}, {"sm_80", "build of Keel", "sm_90, PTX 90", "scripts/run.sh"}},
      {{{"architecture", 120}, {"runtime", 12090}, {"driver", 12080}}, {"cannot compile the PTX of CUDA 12.9"}}};
  for (const auto& [machine, parts] : machines) {
    EXPECT_TRUE(fails_with(start_on(machine), 2, parts + Words{"launch.devices is '1'", "launch.devices=cpu"}));
    EXPECT_FALSE(path_exists(folder / "run"));
    const Exit exit = start_on(machine, {"launch.devices=auto"});
    EXPECT_EQ(exit.status, 0);
    EXPECT_THAT(warnings(exit), ElementsAre(says("computing on the CPU", parts.front(), parts.back()))) << machine;
  }
}

TEST_F(Runs, RefuseSettingsThatTheGpuCannotHonour) {
  const std::vector<std::pair<Words, Words>> mistakes{
      {{"launch.devices=2"}, {"the last visible GPU is standin:1", "launch.devices=0"}},
      {{"launch.devices=auto", "launch.ranks=8"}, {"only 2 GPUs", "Use launch.ranks=2"}},
      {{"launch.devices=gpu"}, {"auto, cpu or a GPU's index"}},
      {{"train.precision=bf16"}, {"needs sm_80", "sm_75", "train.precision=fp16"}},
      {{"model.arch=vrwkv7", "model.head_size=16"}, {"no kernel", "32 or 64"}},
      {{"model.arch=vrwkv7", "launch.kernels=chunked"}, {"no such kernel for fp16", "launch.kernels=auto"}},
      {{"model.width=4096"}, {"of memory", "standin:1 has 200 MiB free", "model.width"}}};
  for (const auto& [mistake, parts] : mistakes) {
    EXPECT_TRUE(fails_with(start_on({{"architecture", 75}}, mistake), 2, parts));
    EXPECT_FALSE(path_exists(folder / "run"));
  }
}

TEST_F(Runs, AvoidTheChunkedKernelsWhereTheCardWouldRunOlderCode) {
  const Exit exit = start_on({{"architecture", 86}, {"keel", "7.5+PTX"}}, {"model.arch=vrwkv7"});
  EXPECT_THAT(exit.err, says("bf16", "WKV kernels recurrent"));
  EXPECT_THAT(warnings(exit), ElementsAre(says("sm_86", "code for sm_75", "scripts/run.sh")));
}

TEST_F(Runs, FitTheirMicroBatchToTheCardOrToTheLimit) {
  constexpr std::int64_t kLibraries = 128 << 20;  // which the plan leaves for them, though here they take nothing
  for (const std::string& arch : kArchitectures) {
    const Words large{"model.arch=" + arch, "model.patch_size=1", "train.batch_size=12", "train.precision=fp32",
                      "train.keep_activations=0"};
    set_machine({{"mebibytes", 200}});
    EXPECT_THAT(train(arch, large + Words{"train.stop_after=1"}).err, says("in 1 micro-batch"));  // caches the result
    const auto limit = static_cast<std::int64_t>(0.7 * figures(arch, "train", "peak_bytes").at(0));
    train(arch + "-held",
          large + Words{"train.stop_after=1", "train.memory_limit=" + std::to_string(kLibraries + limit)});
    EXPECT_LE(figures(arch + "-held", "train", "peak_bytes").at(0), limit);
    set_machine({{"mebibytes", static_cast<double>(kLibraries + limit) / (1 << 20)}});
    EXPECT_TRUE(fails_with(keel(training(arch) + large + Words{"train.micro_batch=12", "train.recompute=0"}), 2,
                           {"of memory", "standin:1 has", "=auto"}));
    EXPECT_THAT(train(arch, large).err, says("resuming after step 1", "micro-batches of up to"));
    EXPECT_LE(figures(arch, "train", "peak_bytes").at(1), limit);
  }
}

TEST_F(Runs, TryAnUpdateAgainWhenAnotherProgramHasTakenTheCardsMemory) {
  const Words large{"model.arch=vit", "model.patch_size=1", "train.batch_size=12", "train.precision=fp32"};
  train("whole", large);
  set_machine({{"share_left_by_others", 0.7 * figures("whole", "train", "peak_bytes").at(0) / (200 << 20)}});
  EXPECT_THAT(train("run", large).err, says("step 1 ran out of memory on the GPU, and is tried again"));
  EXPECT_THAT(figures("run", "train", "loss"),
              testing::Pointwise(testing::DoubleNear(1e-5), figures("whole", "train", "loss")));
}

// Backward's thread makes its handle when the activations of the whole batch have been in memory.
TEST_F(Runs, EmptyTheCacheBeforeTheyTryAnUpdateAgain) {
  const Words large{"model.arch=vit", "model.patch_size=1", "train.batch_size=12", "train.precision=fp32"};
  train("whole", large);
  const double peak = figures("whole", "train", "peak_bytes").at(0);
  set_machine(
      {{"cublas", {{"bytes", std::llround(peak)}}}, {"share_left_by_others", 2.6 * peak / stand_in::memory_bytes()}});
  EXPECT_THAT(train("run", large).err, says("step 1 ran out of memory on the GPU, and is tried again"));
  EXPECT_THAT(figures("run", "train", "loss"),
              testing::Pointwise(testing::DoubleNear(1e-5), figures("whole", "train", "loss")));
}

TEST_F(Runs, EmptyTheCacheBeforeTheyEvaluateFewerImagesAtATime) {
  train("run", {"model.arch=vit", "model.patch_size=1", "train.precision=fp32", "train.stop_after=1"});
  const Words eval{"eval", "run", "--json", "launch.devices=1"};
  set_machine({{"report", true}});
  const Exit whole = succeed(eval);
  const double peak = nlohmann::json::parse(split(trim(whole.err), '\n').back()).at("peak_bytes");
  set_machine({{"cublas", {{"bytes", std::llround(peak)}, {"at_product", 7}}},
               {"share_left_by_others", 1.7 * peak / stand_in::memory_bytes()}});
  const Exit tight = succeed(eval);
  EXPECT_THAT(tight.err, says("evaluation ran out of memory, and goes on"));
  EXPECT_NEAR(json_lines(tight.out).at(0).at("loss"), json_lines(whole.out).at(0).at("loss"), 1e-5);
}

TEST_F(Runs, ExplainAKernelThatFailsAfterItsCheck) {
  train("sound", {"train.stop_after=1"});  // caches the result
  const Words vrwkv7{"model.arch=vrwkv7", "train.stop_after=6", "train.checkpoint_every=1"};
  EXPECT_TRUE(
      fails_with(start_on({{"chunked", "refused"}, {"sound_launches", 4}}, vrwkv7), 1,
                 {"wkv7: the chunked kernel could not be launched on standin:1", "too many resources", "keel doctor"}));
  EXPECT_TRUE(fails_with(start_on({{"chunked", "illegal access"}, {"sound_launches", 4}}, vrwkv7), 1,
                         {"the GPU failed", "illegal memory access", "keel doctor"}));
  EXPECT_THAT(train("run", {"launch.kernels=recurrent"}).err, says("resuming after step 1", "WKV kernels recurrent"));
  EXPECT_TRUE(fails_with(start_on({{"fused", "refused"}}), 1,
                         {"the fused", "could not be launched on standin:1", "keel doctor"}));
  EXPECT_TRUE(fails_with(start_on({{"update", "refused"}}), 1,
                         {"the fused update could not be launched on standin:1", "keel doctor"}));
}

}  // namespace
}  // namespace keel::test

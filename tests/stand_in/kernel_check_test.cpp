// The check before first use, and keel doctor.
#include <csignal>
#include <fstream>
#include <thread>

#include "stand_in/workspace.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

class KernelCheck : public StandInWorkspace {
 protected:
  KernelCheck() { surroundings.environment["XDG_CACHE_HOME"] = folder / "cache"; }

  Exit start_with(const nlohmann::json& machine, const Words& more = {}) {
    set_machine(machine);
    fs::remove_all(folder / "run");
    return keel(training("run") + Words{"train.stop_after=1"} + more);
  }

  void expect_the_next_kernel(const Exit& exit, const std::string& problem) const {
    EXPECT_EQ(exit.status, 0) << exit;
    EXPECT_THAT(warnings(exit), ElementsAre(says("the chunked WKV7 kernel for bf16 " + problem, "passed over")));
    EXPECT_THAT(exit.err, says("WKV kernels recurrent"));
    EXPECT_EQ(rows("run", "train").size(), 1U);
  }

  /// The run goes on, without the kernels that have this problem and with the others.
  void expect_the_fallback(const Exit& exit, const std::string& problem, const std::string& in_use) const {
    EXPECT_EQ(exit.status, 0) << exit;
    EXPECT_THAT(warnings(exit), ElementsAre(says(problem, "LibTorch's operators take over", "keel doctor")));
    EXPECT_THAT(exit.err, says(in_use));
    EXPECT_EQ(rows("run", "train").size(), 1U);
  }

  void expect_same_steps(const std::string& output, const std::string& other, double tolerance) const {
    for (const char* key : {"loss", "grad_norm"}) {
      const std::vector<double> actual = figures(output, "train", key), expected = figures(other, "train", key);
      ASSERT_EQ(actual.size(), expected.size());
      for (std::size_t i = 0; i < actual.size(); ++i) {
        EXPECT_NEAR(actual[i] / expected[i], 1, tolerance) << output << key;
      }
    }
  }

  /// Of the kernel that hung. A zombie has ended too.
  [[nodiscard]] bool child_lives() const {
    std::string state;
    std::ifstream("/proc/" + std::string(trim(contents(folder / "hanging"))) + "/stat") >> state >> state >> state;
    return !state.empty() && state != "Z";
  }

  const nlohmann::json sound = nlohmann::json::object();
};

TEST_F(KernelCheck, PassesOverAKernelThatCrashesAndRemembers) {
  expect_the_next_kernel(start_with({{"chunked", "crash"}}), "crashed (Segmentation fault)");
  const Exit again = start_with(sound);
  expect_the_next_kernel(again, "crashed (Segmentation fault), as an earlier check found");
  EXPECT_THAT(again.err, Not(says("checking")));
}

TEST_F(KernelCheck, PassesOverAKernelThatHangsUntilItIsGivenMoreTime) {
  start_with(sound, {"launch.kernels=recurrent"});  // so that the short timeout meets only the hang
  expect_the_next_kernel(start_with({{"chunked", "hang"}}, {"launch.kernel_timeout=1"}), "hung for 1 s");
  if (path_exists(folder / "hanging")) {
    EXPECT_FALSE(child_lives());
  }
  EXPECT_THAT(start_with(sound, {"launch.kernel_timeout=1"}).err, says("hung for 1 s"));
  EXPECT_THAT(start_with(sound).err, says("WKV kernels chunked"));
}

TEST_F(KernelCheck, PassesOverAKernelThatAnswersWrongly) {
  expect_the_next_kernel(start_with({{"chunked", "wrong"}}), "answered wrongly: at 99 tokens, y");
}

TEST_F(KernelCheck, FindsOneBadGradientInThePlanForLongSequences) {
  expect_the_next_kernel(start_with({{"chunked", "NaN in segments"}}),
                         "answered wrongly: at 437 tokens, the gradient of k");
}

TEST_F(KernelCheck, PassesOverAKernelThatFaultsOnTheDevice) {
  expect_the_next_kernel(start_with({{"chunked", "illegal access"}}), "failed (CUDA error: an illegal memory access");
}

TEST_F(KernelCheck, TakesTheFastestThatPassesAndChecksAgainOnAnotherDriver) {
  const Exit slow = start_with({{"chunked", "slow"}});
  EXPECT_THAT(slow.err, says("WKV kernels recurrent"));
  EXPECT_THAT(warnings(slow), IsEmpty());
  EXPECT_THAT(start_with({{"driver", 13010}}).err, says("checking", "WKV kernels chunked"));
}

TEST_F(KernelCheck, ForgetsAFailureThatMayNotBeTheKernels) {
  expect_the_next_kernel(start_with({{"chunked", "out of memory"}}), "could not be checked (CUDA out of memory");
  expect_the_next_kernel(start_with({{"chunked", "interrupted"}}), "could not be checked (Interrupt");
  EXPECT_THAT(start_with(sound).err, AllOf(says("WKV kernels chunked"), Not(says("warning"))));
}

TEST_F(KernelCheck, RunsWkvOnTheCpuWhenNoKernelPasses) {
  set_machine({{"chunked", "crash"}, {"recurrent", "refused"}});
  for (const auto& [arch, precision, tolerance] :
       {std::tuple{"vrwkv7", "fp32", 1e-4}, {"vrwkv6", "fp32", 1e-4}, {"vrwkv7", "bf16", 5e-2}}) {
    const std::string name = std::string(arch) + precision;
    const Words settings{std::string("model.arch=") + arch, std::string("train.precision=") + precision,
                         "train.stop_after=3"};
    const Exit exit = train(name, settings);
    EXPECT_THAT(warnings(exit),
                ElementsAre(says("no kernel passed", "too many resources", "WKV runs on the CPU", "slow")));
    EXPECT_THAT(exit.err, says("standin:1", "WKV kernels on the CPU"));
    train(name + "-cpu", settings + Words{"launch.devices=cpu"});
    expect_same_steps(name, name + "-cpu", tolerance);
  }
}

TEST_F(KernelCheck, TakesTheSelectiveScansKernelOnlyIfItPasses) {
  const Words vmamba{"model.arch=vmamba", "model.width=8", "train.precision=fp32"};
  train("cpu", vmamba + Words{"launch.devices=cpu", "train.stop_after=1"});
  const Exit wrong = start_with({{"chunked", "wrong"}}, vmamba);
  EXPECT_THAT(warnings(wrong), ElementsAre(says("the chunked selective scan kernel for fp32 answered wrongly",
                                                "selective scan runs on the CPU")));
  expect_same_steps("run", "cpu", 1e-4);
  fs::remove_all(folder / "cache");
  EXPECT_THAT(start_with(sound, vmamba).err, AllOf(says("selective scan kernels chunked"), Not(says("warning"))));
  expect_same_steps("run", "cpu", 1e-4);
}

TEST_F(KernelCheck, SaysThatAScanWithNoKernelForTheGpuRunsOnTheCpu) {
  const Exit exit = start_with({{"scans_need", 100}});
  EXPECT_EQ(exit.status, 0) << exit;
  EXPECT_THAT(warnings(exit), ElementsAre(says("WKV7 has no kernel for bf16 on standin:1", "on the CPU", "slow")));
}

TEST_F(KernelCheck, StopsBeforeTrainingWhenTheKernelThatIsNamedFails) {
  const Exit exit = start_with({{"chunked", "crash"}}, {"launch.kernels=chunked"});
  EXPECT_TRUE(fails_with(exit, 2, {"no kernel passed", "crashed", "keel doctor", "launch.kernels=auto"}));
  EXPECT_THAT(warnings(exit), IsEmpty());
  EXPECT_FALSE(path_exists(folder / "run"));
}

class AttentionCheck : public KernelCheck {
 protected:
  /// The other kernels' results stay.
  Exit start_vit(const nlohmann::json& machine, const Words& more = {}) {
    if (path_exists(folder / "cache")) {
      for (const fs::directory_entry& entry : list_folder(folder / "cache/keel/kernels")) {
        if (entry.is_directory()) fs::remove_all(entry);
      }
    }
    return start_with(machine, vit + more);
  }

  /// Against the run "cpu". In bf16 a step differs by a few roundings.
  void expect_right_gradients(const Exit& exit, const std::string& in_use) const {
    ASSERT_EQ(exit.status, 0) << exit;
    EXPECT_THAT(exit.err, says("update fused, attention " + in_use + "\n"));
    expect_same_steps("run", "cpu", 5e-2);
  }

  const Words vit{"model.arch=vit", "train.stop_after=2"};
};

TEST_F(AttentionCheck, PassesOverAKernelThatAnswersWronglyInAnyWay) {
  train("cpu", vit + Words{"launch.devices=cpu"});
  const Exit healthy = start_vit(sound);
  expect_right_gradients(healthy, "cuDNN");
  EXPECT_THAT(warnings(healthy), IsEmpty());
  for (const auto& [fault, problem] : {std::pair{"NaN in a partial tile", "at 5 tokens, the gradient of q is off by"},
                                       {"wrong gradient", "at 5 tokens, the gradient of q is off by 0.1"},
                                       {"NaN at low scores", "at 5 tokens and low scores, the gradient of q"},
                                       {"wrong in evaluation", "at 5 tokens, the output in evaluation is off by 2"}}) {
    const Exit exit = start_vit({{"cudnn", fault}});
    expect_right_gradients(exit, "flash");
    EXPECT_THAT(warnings(exit), ElementsAre(says("the cuDNN attention kernel for bf16", problem, "passed over")));
  }
  EXPECT_THAT(start_with(sound, vit).err,
              AllOf(says("as an earlier check found", "attention flash"), Not(says("checking"))));
}

TEST_F(AttentionCheck, GoesDownTheListToPlainProducts) {
  train("cpu", vit + Words{"launch.devices=cpu"});
  expect_right_gradients(start_vit({{"cudnn", "refused"}, {"flash", "crash"}}), "memory-efficient");
  const Exit exit = start_vit({{"cudnn", "refused"}, {"flash", "crash"}, {"efficient", "NaN in a partial tile"}});
  expect_right_gradients(exit, "plain");
  EXPECT_THAT(warnings(exit), ElementsAre(says("cuDNN", "no execution plans"), says("flash", "crashed"),
                                          says("memory-efficient", "plain products take over")));
}

TEST_F(AttentionCheck, TriesOnlyWhatLibTorchWouldTake) {
  const Exit older = start_vit({{"architecture", 80}, {"cudnn", "crash"}});
  EXPECT_THAT(older.err, AllOf(says("attention flash"), Not(says("warning"))));
  const Exit odd = start_vit(sound, {"model.head_size=4"});
  EXPECT_THAT(odd.err, says("attention plain"));
  EXPECT_THAT(warnings(odd), ElementsAre(says("no fused attention kernel takes heads of 4")));
  EXPECT_THAT(start_with({{"cudnn", "crash"}}).err, Not(says("attention")));  // a VRWKV7
}

TEST_F(AttentionCheck, CoversTeachersAndEvaluationAtTheirOwnLengthAndDoctorForgetsThose) {
  train("teacher", vit + Words{"model.patch_size=2", "launch.devices=cpu"});
  set_machine({{"cudnn", "wrong in evaluation"}, {"at_tokens", 17}});
  const Words evaluation{"eval", "teacher", "launch.devices=1", "train.precision=bf16"};
  for (const Words& command :
       {training("student") + Words{"distill.teacher=teacher", "distill.method=logits", "train.stop_after=1"},
        evaluation}) {
    EXPECT_THAT(succeed(command).err,
                says("cuDNN attention kernel for bf16 answered wrongly: at 17", "attention flash"));
  }
  set_machine({{"flash", "crash"}});
  const Exit doctor = keel({"doctor", "launch.devices=1", "model.head_size=32"});
  EXPECT_TRUE(fails_with(doctor, 1, {"1 problem"}));
  EXPECT_THAT(doctor.out,
              says("heads of 64, 197 tokens: the cuDNN attention kernel for bf16 passed",
                   "flash attention kernel for bf16 crashed", "memory-efficient attention kernel for bf16 passed"));
  EXPECT_THAT(succeed(evaluation).err, AllOf(says("attention cuDNN"), Not(says("warning"))));
}

TEST_F(KernelCheck, ComposesTheOperatorsOfEveryBackboneIfAFusedOneCrashes) {
  const std::string problem = "the fused operators for bf16 crashed (Segmentation fault)";
  for (const char* arch : {"model.arch=vit", "model.arch=vrwkv6", "model.arch=vrwkv7"}) {
    expect_the_fallback(start_with({{"fused", "crash"}}, {arch}), problem, "operators composed, update fused");
  }
  EXPECT_THAT(start_with(sound).err, AllOf(says(problem + ", as an earlier check found"), Not(says("checking"))));
}

TEST_F(KernelCheck, FindsOneBadGradientOfOneFusedOperator) {
  expect_the_fallback(start_with({{"fused", "NaN in a gradient of gelu"}}, {"model.arch=vit"}),
                      "the fused operators for bf16 answered wrongly: in gelu, result 1", "operators composed");
}

TEST_F(KernelCheck, FindsABadCopy) {
  expect_the_fallback(start_with({{"fused", "NaN in a transposed copy"}}, {"model.arch=vit"}),
                      "the fused operators for bf16 answered wrongly: in the copies, result 1", "operators composed");
}

TEST_F(KernelCheck, ComposesAnUpdateThatAnswersWronglyAndTrainsAsWithoutTheFault) {
  const Words vit{"model.arch=vit", "train.precision=fp32"};
  EXPECT_THAT(start_with(sound, vit).err, AllOf(says("operators fused, update fused"), Not(says("warning"))));
  const NamedTensors fused = read_tensors(run("run").checkpoint(1));
  expect_the_fallback(start_with({{"update", "wrong"}, {"driver", 13010}}, vit),
                      "the fused update answered wrongly: in AdamW, weight 3", "operators fused, update composed");
  const NamedTensors composed = read_tensors(run("run").checkpoint(1));
  ASSERT_EQ(composed.size(), fused.size());
  for (const auto& [name, tensor] : fused) EXPECT_TRUE(is_near(composed.at(name), tensor, 1e-5)) << name;
}

TEST_F(KernelCheck, TrainsOnWhenTheFusedOperatorsFaultAndTheUpdateHangs) {
  const Exit exit =
      start_with({{"fused", "illegal access"}, {"update", "hang"}}, {"model.arch=vit", "launch.kernel_timeout=3"});
  EXPECT_EQ(exit.status, 0) << exit;
  EXPECT_THAT(warnings(exit), ElementsAre(says("the fused operators for bf16"), says("the fused update hung for 3 s")));
  EXPECT_THAT(exit.err, says("operators composed, update composed"));
}

TEST_F(KernelCheck, SurvivesRunsSideBySideAndACacheThatIsDamagedOrCannotBeWritten) {
  const Words one{"train.stop_after=1", "launch.kernels=chunked"};
  Process other(training("other") + one, surroundings);
  train("first", one);
  EXPECT_EQ(other.wait().status, 0);
  const std::vector<fs::directory_entry> files = list_folder(folder / "cache/keel/kernels");
  ASSERT_EQ(files.size(), 3U);  // WKV, the fused operators and the update
  for (const fs::directory_entry& file : files) write_file(file, R"({"problem": 7})");
  EXPECT_THAT(train("damaged", one).err, AllOf(says("checking"), Not(says("warning"))));
  surroundings.environment["XDG_CACHE_HOME"] = folder / "small.yaml";
  EXPECT_THAT(train("homeless", one).err, says("will check again", "WKV kernels chunked"));
}

TEST_F(KernelCheck, LeavesNoChildAndNoResultWhenTheRunIsKilled) {
  set_machine({{"chunked", "hang"}});
  Process process(training("run") + Words{"launch.kernel_timeout=1e6"}, surroundings);
  process.await(folder / "hanging", "\n");
  EXPECT_TRUE(child_lives());
  process.signal(SIGKILL);
  process.wait();
  while (child_lives()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  EXPECT_FALSE(path_exists(folder / "cache"));
}

TEST_F(KernelCheck, DoctorTriesEveryKernelAfreshAndStatesTheChoice) {
  set_machine({{"chunked", "crash"}, {"recurrent", "crash"}, {"fused", "refused"}, {"update", "crash"}});
  const Words doctor{"doctor", "launch.devices=1", "model.head_size=32"};
  const Exit sick = keel(doctor + Words{"--json"});
  EXPECT_TRUE(fails_with(sick, 1, {"18 problems"}));
  EXPECT_THAT(sick.out, says(R"("subject":"kernel","ok":false)", "crashed", "none passed"));
  EXPECT_THAT(sick.out, says(R"("subject":"fused","ok":false)", "the fused update crashed", "too many resources"));

  set_machine(sound);
  EXPECT_THAT(succeed(doctor).out,
              says("CUDA 13.0; Keel for sm_70", "for CUDA up to 13.0", "standin:1 (Stand-in, sm_90", "has 200 MiB free",
                   "standin:1, WKV6, fp16, heads of 32: recurrent passed",
                   "WKV7, bf16, heads of 32: auto takes chunked", "standin:1, selective scan, fp16: chunked passed",
                   "standin:1: the fused operators for fp16 passed", "standin:1: the fused update passed"));
  EXPECT_THAT(start_with(sound).err,
              AllOf(says("WKV kernels chunked, operators fused, update fused"), Not(says("checking"))));
}

TEST_F(KernelCheck, DoctorNamesADriverOrACardThatDoesNotFit) {
  set_machine({{"gpus", 0}, {"driver", 12050}});
  Exit exit = keel({"doctor"});
  EXPECT_TRUE(fails_with(exit, 1, {"1 problem"}));
  EXPECT_THAT(exit.out, says("PROBLEM", "too old", "Update the driver"));
  set_machine({{"architecture", 61}});
  exit = keel({"doctor"});
  EXPECT_TRUE(fails_with(exit, 1, {"2 problems"}));
  EXPECT_THAT(exit.out, says("PROBLEM: standin:0 (Stand-in, sm_61", "too old for Keel"));
  set_machine({{"gpus", 0}, {"driver", 0}});
  EXPECT_THAT(succeed({"doctor"}).out, says("libcuda.so.1"));
  EXPECT_TRUE(fails_with(keel({"doctor", "model.head_size=16"}), 2, {"model.head_size", "32 or 64"}));
}

}  // namespace
}  // namespace keel::test

// The memory plan on a GPU: what the libraries take, and what the layers keep.
#include "stand_in/workspace.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class GpuMemory : public StandInWorkspace {
 protected:
  static constexpr double kMebibyte = 1 << 20;
  /// The activations are most of the peak.
  static inline const Words kLarge{"model.patch_size=1", "model.depth=4", "train.batch_size=12", "train.steps=1"};

  [[nodiscard]] nlohmann::json plan_of(const Words& more) const {
    return json_lines(succeed(Words{"plan", "small.yaml", "--json"} + more).out).at(0);
  }
  [[nodiscard]] double peak_of(const std::string& output) const { return figures(output, "train", "peak_bytes").at(0); }
};

TEST_F(GpuMemory, LeavesRoomForTheWorkspacesOfCublas) {
  set_machine({{"workspace_mebibytes", 32}});
  const Words vit = kLarge + Words{"model.arch=vit"};
  EXPECT_TRUE(fails_with(keel(training("small") + vit + Words{"train.memory_limit=60MiB"}), 2,
                         {"of memory", "Raise train.memory_limit"}));
  EXPECT_THAT(warnings(train("run", vit + Words{"train.memory_limit=132MiB"})), testing::IsEmpty());
  EXPECT_GT(peak_of("run"), 64 * kMebibyte);
  EXPECT_EQ(plan_of(vit).at("parts").at("program"), 128 * kMebibyte);
}

TEST_F(GpuMemory, IsPlannedAfterNcclHasTakenItsBuffers) {
  set_machine({{"mebibytes", 400}, {"nccl_mebibytes", 250}});
  EXPECT_THAT(train("run", {"model.arch=vit", "launch.devices=0,1", "train.steps=1"}).err,
              says("at the peak, and standin:0 has 150 MiB free"));
}

TEST_F(GpuMemory, GoesToKeptActivationsAsPlannedAndWithTheSameBits) {
  for (const std::string arch : {"vrwkv4", "vrwkv6", "vrwkv7", "vit_rwkv7"}) {
    const Words all = kLarge + Words{"model.arch=" + arch}, none = all + Words{"train.keep_activations=0"};
    EXPECT_THAT(train(arch, all).err, says("0 of 4 layers recomputed, 4 keeping all activations"));
    EXPECT_THAT(train(arch + "-0", none).err, says("0 keeping all activations"));
    EXPECT_TRUE(same_bits(read_tensors(run(arch).checkpoint(1)), read_tensors(run(arch + "-0").checkpoint(1))));
    const double planned = plan_of(all).at("peak_bytes").get<double>() - plan_of(none).at("peak_bytes").get<double>();
    EXPECT_NEAR(planned / (peak_of(arch) - peak_of(arch + "-0")), 1, 0.2) << arch;  // within the plan's margin
  }
}

TEST_F(GpuMemory, ThatRunsOutCostsKeptActivationsFirstAndNoBit) {
  train("whole", kLarge);
  set_machine({{"share_left_by_others", 0.9 * peak_of("whole") / (200 * kMebibyte)}});
  EXPECT_THAT(warnings(train("run", kLarge)),
              testing::ElementsAre(says("tried again with micro-batches of up to 12", "2 keeping all activations")));
  EXPECT_TRUE(same_bits(read_tensors(run("run").checkpoint(1)), read_tensors(run("whole").checkpoint(1))));
}

}  // namespace
}  // namespace keel::test

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "config/config.h"
#include "core/json.h"
#include "kernels/cpu/targets.h"
#include "ops/registry.h"
#include "support/optimizers.h"

namespace keel::test {
namespace {

TEST(MuonAndLamb, FollowTimmsTrajectories) { expect_timms_trajectories(at::kCPU); }

TEST(MuonAndLamb, FollowThemWithoutTheFusedKernelToo) {
  ops::find_operator("update").choose(at::kCPU, ops::Choice());
  expect_timms_trajectories(at::kCPU);
  ops::find_operator("update").choose(at::kCPU, std::nullopt);
}

TEST(MuonAndLamb, HaveTimmsDefaultsWhereTheUserChoseNoneAlsoInTheOtherRanks) {
  const auto values = [](const std::vector<std::string>& overrides) {
    const config::Config config({}, overrides);
    const OptimizerSettings own = config.settings().optimizer;
    const OptimizerSettings sent = config::Config::thaw(config.freeze()).settings().optimizer;
    EXPECT_TRUE(own.betas == sent.betas && own.eps == sent.eps && own.momentum == sent.momentum);
    return std::array{own.betas[1], own.eps, own.momentum};
  };
  EXPECT_EQ(values({"optimizer.name=muon"}), (std::array{0.95, 1e-7, 0.95}));
  EXPECT_EQ(values({"optimizer.name=muon", "optimizer.eps=1e-8", "optimizer.momentum=0.9"}),
            (std::array{0.95, 1e-8, 0.9}));
  EXPECT_EQ(values({"optimizer.name=lamb"}), (std::array{0.999, 1e-6, 0.9}));
  EXPECT_EQ(config::Config("deit3_small").settings().optimizer.eps, 1e-8);
}

TEST(MuonAndLamb, SkipAnUpdateThatIsNotFiniteAndTakeOutTheLossScale) {
  for (const std::string name : {"muon", "lamb"}) {
    const auto state_after = [&](const std::vector<float>& scales) {
      const NamedTensors weights{{"matrix", random_tensor({6, 9}, 1)}, {"bias", random_tensor({6}, 2)}};
      const optim::Ema ema(weights, 0.9);
      optim::Optimizer optimizer({{"matrix", weights.at("matrix"), true}, {"bias", weights.at("bias")}},
                                 {.name = name});
      for (const float scale : scales) {
        for (const auto& [key, weight] : weights) weight.mutable_grad() = weight.sin().mul(scale);
        optimizer.update(0.1, at::empty({}).fill_(std::isfinite(scale) ? scale : 1), &ema);
      }
      NamedTensors state = optimizer.state();
      state.insert(weights.begin(), weights.end());
      state["average"] = ema.averages().at("matrix");
      return state;
    };
    EXPECT_TRUE(same_bits(state_after({NAN, 1024, INFINITY, 4}), state_after({1, 1}))) << name;
    EXPECT_FALSE(same_bits(state_after({1}), state_after({1, 1})));
  }
}

TEST(Lamb, MovesADecayedTensorByTheRatesShareOfItsNormAndOneOfZerosAsAdamDoes) {
  const at::Tensor start = random_tensor({200, 90}, 1), weight = start.clone(), zeros = start.mul(0);
  optim::Optimizer lamb({{"weight", weight, true, /*rate_scale=*/0.5}, {"zeros", zeros, true}}, {.name = "lamb"});
  weight.mutable_grad() = random_tensor({200, 90}, 2);
  zeros.mutable_grad() = random_tensor({200, 90}, 3, 0.5, 1);
  lamb.update(0.1);
  EXPECT_TRUE(is_near(weight.sub(start).norm(), start.norm().mul(0.05), 1e-5));
  EXPECT_TRUE(is_near(zeros, start.mul(0).sub(0.1), 1e-5));
}

TEST(Muon, TakesMatricesAndConvolutionsThatAreNotVeryThin) {
  const auto takes = [](at::IntArrayRef shape) { return optim::muon_takes(at::empty(shape)); };
  EXPECT_TRUE(takes({4, 4}) && takes({4, 512}) && takes({512, 4}) && takes({192, 3, 16, 16}) && takes({4, 8, 64}));
  for (const at::DimVector& shape : std::vector<at::DimVector>{
           {}, {64}, {3, 64}, {4, 513}, {513, 4}, {1, 197, 192}, {1, 1, 64}, {64, 1, 3, 3}, {4, 28, 192}}) {
    EXPECT_FALSE(takes(shape)) << at::IntArrayRef(shape);
  }
}

TEST(Muon, IteratesAsTheFormulaSaysOnEachInstructionSet) {
  for (const kernels::cpu::Target& target : kernels::cpu::available_targets()) {
    SCOPED_TRACE(target.name);
    const kernels::cpu::ScopedTarget scope(target);
    expect_the_iteration_of_the_formula(at::kCPU);
  }
}

// A sum in fp32 seldom rounds to another bf16 than the exact one does. One rounding more or less changes every matrix.
TEST(Muon, RoundsEachProductWithItsSumToBf16Once) {
  int exact = 0;
  for (int seed = 0; seed < 40; ++seed) {
    const at::Tensor matrix = random_tensor({5 + (seed % 7), 8}, seed).div(3);
    const at::Tensor expected = iterated_by_formula(matrix, at::kBFloat16);
    ops::orthogonalize({{matrix}});
    exact += relative_error(matrix, expected) == 0 ? 1 : 0;
  }
  EXPECT_GE(exact, 30);
}

TEST(Muon, GivesTheSameBitsOnAnyRanks) { expect_the_same_bits_from_any_ranks(at::kCPU); }

TEST(Muon, GivesAMatrixTheSameBitsAmongAnyOthersAndOnAnyThreads) {
  const int threads = at::get_num_threads();
  const Tensors together = assorted_matrices(at::kCPU), alone = assorted_matrices(at::kCPU);
  at::set_num_threads(3);
  ops::orthogonalize({together});
  at::set_num_threads(1);
  for (std::size_t i = 0; i < alone.size(); ++i) {
    ops::orthogonalize({{alone[i]}});
    EXPECT_TRUE(is_near(together[i], alone[i], 0)) << i;
  }
  at::set_num_threads(threads);
}

TEST(Muon, BatchesNearShapesAndTheirTransposesUpToALimitOfMemory) {
  Tensors matrices;
  for (const at::DimVector& shape : std::vector<at::DimVector>{
           {192, 28}, {1024, 4096}, {32, 192}, {4096, 1024}, {192, 192}, {1024, 4096}, {4096, 4096}, {4096, 4096}}) {
    matrices.push_back(at::empty(shape, at::kMeta));
  }
  EXPECT_EQ(ops::matrix_batches(matrices), (std::vector<std::vector<std::size_t>>{{0, 2}, {1, 3}, {4}, {5}, {6}, {7}}));
}

}  // namespace
}  // namespace keel::test

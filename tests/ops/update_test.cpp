#include "ops/update/update.h"

#include <ATen/Parallel.h>
#include <ATen/record_function.h>

#include "kernels/cpu/targets.h"
#include "ops/registry.h"
#include "support/tensors.h"
#include "support/updates.h"

namespace keel::test {
namespace {

TEST(Update, MatchesItsReferenceOnEachInstructionSet) {
  for (const kernels::cpu::Target& target : kernels::cpu::available_targets()) {
    SCOPED_TRACE(target.name);
    const kernels::cpu::ScopedTarget scope(target);
    expect_updates_like_the_reference(at::kCPU, kUpdateSizes);
  }
}

TEST(Update, GivesTheSameBitsOnAnyThreadsAndAtAnyAlignment) {
  const int threads = at::get_num_threads();
  at::set_num_threads(1);
  const NamedTensors expected = ops::UpdateExample::all(at::kCPU, kUpdateSizes)[0].results_of(ops::run_update);
  at::set_num_threads(3);
  ops::UpdateExample example = ops::UpdateExample::all(at::kCPU, kUpdateSizes)[0];
  for (ops::UpdatedTensor& tensor : example.operands.tensors) tensor.gradient = tensor.gradient.clone();
  EXPECT_TRUE(same_bits(example.results_of(ops::run_update), expected));
  at::set_num_threads(threads);
}

TEST(Update, TakesWeightsAndGradientsInAnyLayout) {
  const auto weights_after = [](bool weight_by_column, bool gradient_by_column) {
    const auto laid_out = [](const at::Tensor& x, bool by_column) { return by_column ? x.t().contiguous().t() : x; };
    const at::Tensor weight = laid_out(random_tensor({5, 7}, 1), weight_by_column);
    const at::Tensor gradient = laid_out(random_tensor({5, 7}, 2), gradient_by_column);
    ops::run_update({.tensors = {{weight, gradient}}, .steps = weight.new_zeros({})},
                    {.optimizer = ops::FusedOptimizer::kSgd, .rate = 0.5});
    return weight;
  };
  const at::Tensor expected = random_tensor({5, 7}, 1).sub(random_tensor({5, 7}, 2), 0.5);
  for (const bool weight : {false, true}) {
    for (const bool gradient : {false, true}) EXPECT_TRUE(is_near(weights_after(weight, gradient), expected, 0));
  }
}

TEST(Update, CallsAFewOperatorsHoweverManyTensorsThereAreUnlessItsKernelIsOff) {
  static int calls = 0;
  const auto calls_for = [](std::size_t tensors) {
    const ops::UpdateExample example = ops::UpdateExample::all(at::kCPU, std::vector<std::int64_t>(tensors, 9))[0];
    calls = 0;
    const at::CallbackHandle handle = at::addThreadLocalCallback(
        at::RecordFunctionCallback([](const at::RecordFunction& /*call*/) -> std::unique_ptr<at::ObserverContext> {
          ++calls;
          return nullptr;
        }));
    ops::run_update(example.operands, example.rule);
    at::removeCallback(handle);
    return calls;
  };
  EXPECT_LE(calls_for(500), 10);
  ops::find_operator("update").choose(at::kCPU, ops::Choice());
  EXPECT_GT(calls_for(500), 500);
  ops::find_operator("update").choose(at::kCPU, std::nullopt);
}

}  // namespace
}  // namespace keel::test

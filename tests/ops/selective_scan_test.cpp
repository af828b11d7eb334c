// The selective scan on the CPU.
#include "keel/selective_scan.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>

#include "core/compute.h"
#include "kernels/cpu/targets.h"
#include "ops/kernel_check.h"
#include "support/files.h"
#include "support/messages.h"
#include "support/selective_cases.h"
#include "support/tensors.h"

namespace keel::test {
namespace selective_on_cpu {

struct Sizes {
  std::int64_t batch = 0;
  Grid grid;
  std::int64_t channels = 0, directions = 0, rank = 0, state_size = 0;
};

/// In the order and the shapes of keel::selective_scan.
Tensors operands(const Sizes& sizes) {
  const auto [batch, grid, channels, directions, rank, state_size] = sizes;
  return {random_tensor({batch, grid.tokens(), channels}, 1),
          random_tensor({batch, grid.tokens(), directions, rank + (2 * state_size)}, 2),
          random_tensor({directions, channels, rank}, 3),
          random_tensor({directions, channels}, 4, -5, 1),
          random_tensor({directions, channels, state_size}, 5, -4, -0.1),
          random_tensor({directions, channels}, 6)};
}

at::Tensor by_keel(const Tensors& in, Grid grid) {
  return keel::selective_scan(in[0], in[1], in[2], in[3], in[4], in[5], grid);
}

/// The definition, in LibTorch's operators, with the grid transposed and flipped for the directions.
at::Tensor by_definition(const Tensors& in, Grid grid) {
  const std::int64_t rank = in[2].size(2), state_size = in[4].size(2);
  const at::Tensor by_row = at::arange(grid.tokens()), by_column = by_row.view({grid.rows, -1}).t().flatten();
  const Tensors orders{by_row, by_column, by_row.flip(0), by_column.flip(0)};
  at::Tensor y = in[0] * in[5].sum(0);
  for (std::int64_t g = 0; g < in[2].size(0); ++g) {
    const Tensors x = in[1].select(2, g).split_with_sizes({rank, state_size, state_size}, 2);
    const at::Tensor delta = at::softplus(x[0].matmul(in[2][g].t()) + in[3][g], 1, 700).unsqueeze(3);
    const at::Tensor decay = (delta * in[4][g]).exp(), input = delta * in[0].unsqueeze(3) * x[1].unsqueeze(2);
    at::Tensor h = y.new_zeros({});
    Tensors states(grid.tokens());
    for (std::int64_t step = 0; step < grid.tokens(); ++step) {
      const auto t = orders[g % 4][step].item<std::int64_t>();
      states[t] = h = (decay.select(1, t) * h) + input.select(1, t);
    }
    y = y + (at::stack(states, 1) * x[2].unsqueeze(2)).sum(3);
  }
  return y;
}

/// y, and then the gradient of each input.
Tensors both_passes(const auto& scan, const Tensors& inputs, Grid grid, c10::ScalarType type, at::Tensor grad_y = {}) {
  const Tensors leaves =
      ops::map_tensors(inputs, [&](const at::Tensor& x) { return x.to(type).detach().requires_grad_(); });
  const at::Tensor y = scan(leaves, grid);
  if (!grad_y.defined()) grad_y = random_tensor(y.sizes(), 7);
  return ops::concatenate({y.detach()}, torch::autograd::grad({y}, leaves, {grad_y.type_as(y)}));
}

void expect_all_near(const Tensors& actual, const Tensors& expected, double tolerance) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(is_near(actual.at(i), expected[i], tolerance)) << "result " << i << " of " << expected[0].sizes();
  }
}

TEST(SelectiveScan, MatchesTheOriginalOperator) {
  const fs::path file = reference_file("golden/selective_scan.safetensors");
  KEEL_SKIP_WITHOUT(file);
  const auto scan = [](const Tensors& in, Grid grid) {
    return run_operator("selective_scan", in, ScanOrder::kRows, grid);
  };
  for (const c10::ScalarType type : {at::kFloat, at::kDouble}) {
    expect_original_selective_scan(file, [&](const Tensors& inputs, const at::Tensor& grad_y, Grid grid) {
      return both_passes(scan, inputs, grid, type, grad_y);
    });
  }
}

TEST(SelectiveScan, HasAReferenceThatAgreesWithAutogradOnTheDefinition) {
  const Sizes sizes{2, {3, 4}, 5, 5, 2, 3};
  expect_all_near(both_passes(by_keel, operands(sizes), sizes.grid, at::kDouble),
                  both_passes(by_definition, operands(sizes), sizes.grid, at::kDouble), 1e-12);
}

TEST(SelectiveScan, MatchesItsReferenceAtAnySizesWithEachInstructionSet) {
  // Whole and partial vectors, chunks and blocks of the rank; several parts; states that are saved and that are not.
  for (const Sizes& sizes :
       {Sizes{2, {1, 1}, 1, 4, 1, 1}, Sizes{2, {4, 8}, 32, 4, 8, 1}, Sizes{1, {7, 5}, 21, 4, 19, 16},
        Sizes{2, {3, 6}, 131, 3, 6, 2}, Sizes{1, {17, 1}, 1030, 1, 3, 1}}) {
    const Tensors inputs = operands(sizes), expected = both_passes(by_keel, inputs, sizes.grid, at::kDouble);
    for (const auto& target : kernels::cpu::available_targets()) {
      SCOPED_TRACE(target.name);
      const kernels::cpu::ScopedTarget scope(target);
      expect_all_near(both_passes(by_keel, inputs, sizes.grid, at::kFloat), expected, 1e-5);
    }
  }
}

TEST(SelectiveScan, StaysExactWhereTheDecayIsZeroOrOne) {
  const Sizes sizes{1, {5, 8}, 9, 4, 2, 2};
  Tensors inputs = operands(sizes);
  inputs[2] = inputs[2] * 128;
  expect_all_near(both_passes(by_keel, inputs, sizes.grid, at::kFloat),
                  both_passes(by_keel, inputs, sizes.grid, at::kDouble), 1e-5);
}

TEST(SelectiveScan, PassesOnANaNInAnyInput) {
  const Sizes sizes{1, {2, 3}, 4, 4, 2, 1};
  for (std::size_t i = 0; i < 6; ++i) {
    const Tensors inputs = operands(sizes);
    inputs[i].view(-1)[0] = NAN;
    EXPECT_TRUE(by_keel(inputs, sizes.grid).isnan().any().item<bool>()) << i;
  }
}

TEST(SelectiveScan, GivesFp32UnderAutocast) {
  const Sizes sizes{2, {3, 7}, 12, 4, 2, 1};
  const Tensors inputs = operands(sizes), expected = both_passes(by_keel, inputs, sizes.grid, at::kFloat);
  const Autocast autocast({.precision = at::kBFloat16});
  const Tensors actual = both_passes(by_keel, inputs, sizes.grid, at::kFloat);
  EXPECT_TRUE(same_bits({{"y", actual[0]}}, {{"y", expected[0]}}));  // the operands are exact in bf16
  expect_all_near(actual, expected, 4e-3);                           // two of the gradients are rounded to it
}

TEST(SelectiveScan, GivesAnImageTheSameBitsInAnyBatch) {
  const Sizes sizes{3, {5, 4}, 140, 4, 3, 1};
  Tensors inputs = operands(sizes);
  const at::Tensor all = by_keel(inputs, sizes.grid);
  for (const std::int64_t images : {1, 0}) {
    for (const int i : {0, 1}) inputs[i] = inputs[i].slice(0, inputs[i].size(0) - images);
    EXPECT_TRUE(both_passes(by_keel, inputs, sizes.grid, at::kFloat)[0].equal(all.slice(0, 3 - images)));
  }
}

TEST(SelectiveScan, RefusesWhatDoesNotFit) {
  const Sizes sizes{1, {2, 3}, 4, 4, 2, 1};
  const auto refusal = [&](std::size_t index, const at::Tensor& tensor, Grid grid) {
    Tensors inputs = operands(sizes);
    if (tensor.defined()) inputs[index] = tensor;
    return error_of<Error>([&] { by_keel(inputs, grid); });
  };
  EXPECT_THAT(refusal(1, random_tensor({1, 6, 4, 5}, 1), sizes.grid), says("x is [1, 6, 4, 5]", "R + 2 N"));
  EXPECT_THAT(refusal(4, random_tensor({16, 1}, 1), sizes.grid), says("a is fp32 [16, 1]"));
  EXPECT_THAT(refusal(0, {}, {2, 2}), says("the grid is 2 x 2"));
  EXPECT_THAT(refusal(0, {}, {}), says("the grid is 0 x 0"));
}

}  // namespace selective_on_cpu
}  // namespace keel::test

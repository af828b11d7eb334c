// The selective scan's CUDA kernel, in what the tests of all scans leave out.
#include <ATen/ops/tensor.h>

#include "emulated/each_kernel.h"
#include "support/files.h"
#include "support/selective_cases.h"

namespace keel::test {
namespace selective_emulated {

using EmulatedSelectiveScan = EachKernel;

TEST_P(EmulatedSelectiveScan, MatchesTheOriginalOperator) {
  const fs::path file = reference_file("golden/selective_scan.safetensors");
  KEEL_SKIP_WITHOUT(file);
  expect_original_selective_scan(file, [&](const Tensors& inputs, const at::Tensor& grad_y, Grid grid) {
    card::Operands example{.scan = &scan,
                           .shape = {.batch = grad_y.size(0),
                                     .tokens = grad_y.size(1),
                                     .heads = grad_y.size(2),
                                     .head_size = inputs[4].size(1),
                                     .cross_columns = grid.columns,
                                     .directions = inputs[2].size(0),
                                     .rank = inputs[2].size(1)}};
    const auto values = [](const at::Tensor& x) {
      return std::vector<double>(x.data_ptr<float>(), x.data_ptr<float>() + x.numel());
    };
    example.inputs["grad_y"] = values(grad_y);
    for (std::size_t i = 0; i < inputs.size(); ++i) example.inputs[scan.inputs[i]] = values(inputs[i]);
    const card::Tensors found = run(example);
    Tensors results{at::tensor(found.at("y")).view_as(grad_y)};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      results.push_back(at::tensor(found.at("grad_" + scan.inputs[i])).view_as(inputs[i]));
    }
    return results;
  });
}

// Several tiles, a rank beyond one warp, B and C on both sides of a border of 32 columns, and rounds of unequal size.
TEST_P(EmulatedSelectiveScan, MatchesTheReferenceAtAnySizes) {
  for (const auto& [channels, directions, rank, state_size] :
       {std::array{70, 4, 5, 1}, {33, 2, 35, 2}, {3, 5, 23, 5}, {32, 2, 32, 17}}) {
    EXPECT_TRUE(matches_reference(random_operands({.batch = 2,
                                                   .tokens = 21,
                                                   .heads = channels,
                                                   .head_size = state_size,
                                                   .directions = directions,
                                                   .rank = rank})));
  }
}

TEST_P(EmulatedSelectiveScan, MatchesTheReferenceWhereTheDecayIsZeroOrOne) {
  card::Operands example = random_operands(shape(1, 40, 1, 2));
  for (double& weight : example.inputs.at("dt_weight")) weight *= 256;
  EXPECT_TRUE(matches_reference(example));
}

TEST_P(EmulatedSelectiveScan, GivesTheTokensTheSameBitsOnACardOfAnySize) {
  const card::Operands example = random_operands({.batch = 3, .tokens = 70, .heads = 65, .head_size = 2});
  card::Card small = card;
  small.multiprocessors = 1;
  ASSERT_EQ(kernel.plan(example.shape, small.multiprocessors).segments, 2);
  const card::Tensors few = card::results_of(small, kernel, example), many = run(example);
  for (const char* name : {"y", "grad_u", "grad_x"}) EXPECT_EQ(few.at(name), many.at(name)) << name;
  EXPECT_LE(card::worst_of(few, example.reference(), card::Norm::kLargest).error, 1e-5);
}

// The plan leaves out what stays in the cache: the parameters and their gradients, and second reads of a chunk's data.
TEST_P(EmulatedSelectiveScan, MovesTheBytesThatItsPlanStates) {
  constexpr std::int64_t kChunks = 4, kChannels = 32, kDirections = 4, kRank = 2;
  for (const std::int64_t n : scan.head_sizes) {
    const card::Run example(card, kernel, random_operands({1, 16 * kChunks, kChannels, n}));
    const auto floats_left_out = [&](const std::function<void()>& pass, std::int64_t stated) {
      emulator::usage() = {};
      pass();
      return static_cast<double>(emulator::usage().traffic_bytes - stated) / (4 * kChannels * kDirections);
    };
    const std::int64_t parameters = kRank + n + 2, carry = n + (kChunks * (n - 1));
    const std::int64_t forward = (kChunks * ((2 * parameters) - 1)) + carry;
    const std::int64_t x_again = kRank + (2 * n) > 32 ? 16 : 0;  // where it does not all fit in shared memory
    EXPECT_EQ(floats_left_out([&] { example.forward(); }, example.plan().forward_traffic_bytes), forward);
    EXPECT_EQ(floats_left_out([&] { example.backward(); }, example.plan().backward_traffic_bytes),
              forward + (kChunks * (kRank + parameters + x_again)) + carry);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedSelectiveScan, testing::Values("selective_scan_chunked"), EachKernel::name_of);

}  // namespace selective_emulated
}  // namespace keel::test

// The CUDA kernels against the references.
#include <cmath>

#include "emulated/each_kernel.h"
#include "kernels/cuda/basics.h"

namespace keel::test {
namespace {

using card::Draw;
using card::Tensors;
using card::Trial;
using EmulatedWkv = EachKernel;

TEST_P(EmulatedWkv, MatchesTheReferenceAtAnyLengthInEveryScanOrder) {
  const std::vector<std::pair<int, int>> grids{{1, 1}, {1, 2}, {5, 3}, {2, 8}, {1, 17}, {14, 14}, {197, 1}, {1, 257}};
  for (const std::int64_t head_size : {32, 64}) {
    for (const auto& [rows, columns] : grids) {
      // At one or two tokens, a sequence's result hangs on a single dot product, which may be near zero by chance.
      const std::int64_t tokens = std::int64_t{rows} * columns, several = tokens <= 2 ? 4 : 2;
      Trial example = trial(shape(several, tokens, several, head_size));
      for (const int order : {0, 1, 2, 3}) {
        example.shape.columns = order < 2 ? 1 : columns;
        example.shape.reversed = order % 2 == 1;
        EXPECT_TRUE(matches_reference(example)) << ", order " << order;
      }
    }
  }
}

TEST_P(EmulatedWkv, MatchesTheReferenceInEveryType) {
  for (const kernels::Element element : kernel.elements) {
    for (const std::int64_t head_size : {32, 64}) {
      EXPECT_TRUE(matches_reference(trial({3, 35, 3, head_size, element, 7, true})));
    }
  }
}

TEST_P(EmulatedWkv, MatchesTheReferenceAtTheExtremesOfDecay) {
  std::vector<Draw> draws{{-0.55, -0.5}, {-30, -20}};
  if (kernel.version == 6) draws.insert(draws.end(), {{-1, 0}, {0.5, 2}, {2, 4}, {-10, std::log(100)}, {-3, 200}});
  for (const Draw& draw : draws) {
    EXPECT_TRUE(matches_reference(trial(shape(1, 196, 2, 32), draw))) << ", w from " << draw.low_w;
  }
}

TEST_P(EmulatedWkv, MatchesTheReferenceOnAVeryLongSequence) {
  EXPECT_TRUE(matches_reference(trial(shape(1, 16384, 1, 32))));
}

// The decay is so weak that each segment depends on all the others.
TEST_P(EmulatedWkv, MatchesTheReferenceWhenSequencesAreCutIntoSegments) {
  for (const std::int64_t head_size : {32, 64}) {
    Trial example = trial(shape(2, 399, 2, head_size), {.low_w = -9, .high_w = -5});
    example.shape.columns = 19;
    example.shape.reversed = true;
    EXPECT_EQ(kernel.plan(example.shape, card.multiprocessors).segments > 1, kernel.method == "chunked");
    EXPECT_TRUE(matches_reference(example));
  }
}

// There WKV7's gradients of a and b are small differences, which the rounding of the inputs to bf16 alone moves by
// 3e-2.
TEST_P(EmulatedWkv, MatchesTheReferenceOnAFlatImage) {
  const Trial example = trial(shape(1, 196, 4, 32), {.likeness = 0.97});
  if (kernel.version == 6 || kernel.method == "recurrent") {
    EXPECT_TRUE(matches_reference(example));
    return;
  }
  Tensors results = run(example);
  const Tensors expected = example.reference();
  EXPECT_LE(worst_of(results, expected, card::Norm::kRms).error, 5e-2);
  std::erase_if(results, [](const auto& entry) { return entry.first == "grad_a" || entry.first == "grad_b"; });
  EXPECT_LE(worst_of(results, expected, card::Norm::kRms).error, 1e-2);
}

TEST_P(EmulatedWkv, GivesTheSameBitsInAnyOrderOfThreadsAndWithoutSaving) {
  const Trial example = trial(shape(2, 40, 2, 64));
  emulator::set_seed(1);
  const Tensors first = run(example);
  emulator::set_seed(2);
  EXPECT_EQ(run(example), first);
  const card::Run inference(card, kernel, example);
  inference.infer();
  EXPECT_EQ(inference.results().at("y"), first.at("y"));
}

TEST_P(EmulatedWkv, NeverHidesANaN) {
  const auto has_nan = [](const std::vector<double>& x) {
    return std::ranges::any_of(x, [](double v) { return v != v; });
  };
  for (const char letter : Trial{.version = kernel.version}.letters()) {
    Trial example = trial(shape(1, 5, 1, 32));
    EXPECT_FALSE(has_nan(run(example).at("y")));
    std::vector<double>& values = example.inputs.at({letter});
    values[values.size() / 2] = NAN;
    EXPECT_TRUE(has_nan(run(example).at("y"))) << letter;
  }
}

TEST_P(EmulatedWkv, MovesTheBytesThatItsPlanStates) {
  for (const std::int64_t head_size : {32, 64}) {
    const card::Run example(card, kernel, trial(shape(1, 256, 1, head_size)));
    const auto moves = [&](const std::function<void()>& pass, std::int64_t stated) {
      emulator::usage() = {};
      pass();
      // The plans leave out u, which every lane reads from the cache.
      EXPECT_NEAR(static_cast<double>(emulator::usage().traffic_bytes) / static_cast<double>(stated), 1.015, 0.0151);
    };
    moves([&] { example.forward(); }, example.plan().forward_traffic_bytes);
    moves([&] { example.backward(); }, example.plan().backward_traffic_bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedWkv, testing::ValuesIn(EachKernel::names()), EachKernel::name_of);

using EmulatedWkv6 = EachKernel;

TEST_P(EmulatedWkv6, ReadsOnlyItsNeighboursAtALogDecayOfMinus100) {
  const Trial example = trial(shape(2, 40, 2, 32), {std::log(100), std::log(100)});
  Tensors expected = example.reference();
  std::ranges::fill(expected.at("grad_w"), 0);  // it is about 1e-42, which fp32 cannot hold
  EXPECT_TRUE(gives(example, expected));
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedWkv6, testing::Values("wkv6_chunked", "wkv6_recurrent"), EachKernel::name_of);

TEST(EmulatedWkvPlans, LeaveNoSegmentEmptyAndCutOnlyWhatWouldNotFillTheCard) {
  const kernels::WkvKernel& kernel = kernels::emulated::wkv_kernels().front();
  const auto segments = [&](std::int64_t batch, std::int64_t tokens) {
    return kernel.plan({batch, tokens, 6, 32, kernels::Element::kBFloat16}, 132).segments;
  };
  for (std::int64_t tokens = 1; tokens < 20000; tokens += 7) {
    const std::int64_t chunks = (tokens + 15) / 16, count = segments(1, tokens);
    ASSERT_LT((count - 1) * ((chunks + count - 1) / count), chunks) << tokens;
  }
  EXPECT_EQ(segments(1, 257), 1);
  EXPECT_EQ(segments(256, 3136), 1);
  EXPECT_GT(segments(8, 3136), 1);
  EXPECT_LE(segments(8, 3136) * 8 * 6 * 2, 132 * 8) << "the warps do not fit in one wave";
}

TEST(EmulatedWkvOffsets, ReachBeyond32Bits) {
  namespace gpu = kernels::emulated;
  constexpr int kStep = 123'456'789;
  struct Arguments {
    gpu::Scan scan;
    std::int64_t* offsets;
  };
  const kernels::Sequences shape{2, kernels::kGpuMostItems, 5, 64, kernels::Element::kBFloat16, 1 << 15, true};
  const std::shared_ptr<void> memory = emulated_card().allocate(shape.count() * sizeof(std::int64_t));
  const Arguments arguments{gpu::Scan(shape), static_cast<std::int64_t*>(memory.get())};
  const auto kernel = +[](Arguments x) {
    if (gpu::thread_index() == 0) gpu::store(x.offsets + gpu::block_index().x, x.scan.offset<64>(kStep));
  };
  gpu::launch<float>(kernel, shape.count(), 32, emulator::stream_of(0), arguments);
  for (std::int64_t i = 0; i < shape.count(); ++i) {
    EXPECT_EQ(arguments.offsets[i], shape.start(i) + shape.offset(kStep));
  }
}

}  // namespace
}  // namespace keel::test

// The CUDA kernels against the references.
#include <cmath>

#include "emulated/each_kernel.h"
#include "kernels/cuda/basics.h"
#include "support/wkv4_extremes.h"

namespace keel::test {
namespace {

using card::Draw;
using card::Operands;
using card::Tensors;
using EmulatedScan = EachKernel;

TEST_P(EmulatedScan, MatchesTheReferenceAtAnyLengthInEveryScanOrder) {
  const std::vector<std::pair<int, int>> grids{{1, 1}, {1, 2}, {5, 3}, {2, 8}, {1, 17}, {14, 14}, {197, 1}, {1, 257}};
  for (const std::int64_t head_size : scan.head_sizes) {
    for (const auto& [rows, columns] : grids) {
      Operands example = random_operands(shape(2, std::int64_t{rows} * columns, 2, head_size));
      for (const int order : {0, 1, 2, 3}) {
        example.shape.columns = order < 2 ? 1 : columns;
        example.shape.reversed = order % 2 == 1;
        EXPECT_TRUE(matches_reference(example)) << ", order " << order;
      }
    }
  }
}

TEST_P(EmulatedScan, MatchesTheReferenceInEveryType) {
  for (const kernels::Element element : kernel.elements) {
    for (const std::int64_t head_size : scan.head_sizes) {
      EXPECT_TRUE(matches_reference(random_operands({3, 35, shape(3, 35, 3).heads, head_size, element, 7, true})));
    }
  }
}

TEST_P(EmulatedScan, MatchesTheReferenceOnAVeryLongSequence) {
  EXPECT_TRUE(matches_reference(random_operands(shape(1, 16384, 1))));
}

// The decay is so weak that each segment depends on all the others.
TEST_P(EmulatedScan, MatchesTheReferenceWhenSequencesAreCutIntoSegments) {
  for (const std::int64_t head_size : scan.head_sizes) {
    Operands example = random_operands(shape(2, 399, 2, head_size), {.low_w = -9, .high_w = -5});
    example.shape.columns = 19;
    example.shape.reversed = true;
    EXPECT_EQ(kernel.plan(example.shape, card.multiprocessors).segments > 1, kernel.method == "chunked");
    EXPECT_TRUE(matches_reference(example));
  }
}

TEST_P(EmulatedScan, GivesTheSameBitsInAnyOrderOfThreadsAndWithoutSaving) {
  const Operands example = random_operands(shape(2, 40, 2, scan.head_sizes.back()));
  emulator::set_seed(1);
  const Tensors first = run(example);
  emulator::set_seed(2);
  EXPECT_EQ(run(example), first);
  const card::Run inference(card, kernel, example);
  inference.infer();
  EXPECT_EQ(inference.results().at("y"), first.at("y"));
}

TEST_P(EmulatedScan, NeverHidesANaN) {
  const auto has_nan = [](const std::vector<double>& x) {
    return std::ranges::any_of(x, [](double v) { return v != v; });
  };
  for (const std::string& name : scan.inputs) {
    Operands example = random_operands(shape(1, 5, 1));
    EXPECT_FALSE(has_nan(run(example).at("y")));
    std::vector<double>& values = example.inputs.at(name);
    values[values.size() / 2] = NAN;
    EXPECT_TRUE(has_nan(run(example).at("y"))) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedScan, testing::ValuesIn(EachKernel::names()), EachKernel::name_of);

using EmulatedWkv = EachKernel;

TEST_P(EmulatedWkv, MatchesTheReferenceAtTheExtremesOfDecay) {
  std::vector<Draw> draws{{-0.55, -0.5}, {-30, -20}};
  if (kernel.op == "wkv6") draws.insert(draws.end(), {{-1, 0}, {0.5, 2}, {2, 4}, {-10, std::log(100)}, {-3, 200}});
  for (const Draw& draw : draws) {
    EXPECT_TRUE(matches_reference(random_operands(shape(1, 196, 2), draw))) << ", w from " << draw.low_w;
  }
}

// There WKV7's gradients of a and b are small differences of large terms.
TEST_P(EmulatedWkv, MatchesTheReferenceOnAFlatImage) {
  for (const std::int64_t head_size : scan.head_sizes) {
    for (const double likeness : {0.9, 0.97, 1.0}) {
      EXPECT_TRUE(matches_reference(random_operands(shape(1, 196, 4, head_size), {.likeness = likeness})))
          << ", " << likeness;
    }
  }
}

// There they hang on one or two dot products in each sequence, which are near zero in some draws.
TEST_P(EmulatedWkv, MatchesTheReferenceInEveryDrawOfTwoTokens) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    EXPECT_TRUE(matches_reference(random_operands(shape(2, 2, 2, seed % 2 == 0 ? 32 : 64), {.seed = seed})))
        << ", seed " << seed;
  }
}

TEST_P(EmulatedWkv, MovesTheBytesThatItsPlanStates) {
  for (const std::int64_t head_size : scan.head_sizes) {
    const card::Run example(card, kernel, random_operands(shape(1, 256, 1, head_size)));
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

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedWkv,
                         testing::Values("wkv6_chunked", "wkv6_recurrent", "wkv7_chunked", "wkv7_recurrent"),
                         EachKernel::name_of);

using EmulatedWkv4 = EachKernel;

// 300 tokens make two segments, of which the second is padded.
TEST_P(EmulatedWkv4, MatchesTheReferenceAtTheExtremesOfKeysAndDecay) {
  for (const std::int64_t tokens : {196, 300}) {
    for (const Wkv4Extreme& extreme : kWkv4Extremes) {
      Operands example = random_operands(shape(2, tokens, 4));
      const auto spread = [&](const char* name, double low, double high) {
        std::vector<double>& values = example.inputs.at(name);
        const auto [least, most] = std::ranges::minmax(values);
        for (double& x : values) x = static_cast<float>(std::lerp(low, high, (x - least) / (most - least)));
      };
      spread("k", extreme.low_k, extreme.high_k);
      spread("w", extreme.low_w, extreme.high_w);
      spread("u", -extreme.bonus, extreme.bonus);
      const auto [tensor, error] = card::worst_of(run(example), example.reference(), card::Norm::kLargest);
      EXPECT_LE(error, extreme.tolerance) << tensor << ", " << extreme.name << ", T = " << tokens;
    }
  }
}

TEST_P(EmulatedWkv4, MovesLittleButItsOperandsUpTo256Tokens) {
  const card::Run example(card, kernel, random_operands({1, 256, 32, 1, kernels::Element::kBFloat16}));
  emulator::usage() = {};
  example.forward();
  example.backward();
  const std::int64_t stated = example.plan().forward_traffic_bytes + example.plan().backward_traffic_bytes;
  EXPECT_EQ(stated, example.operand_bytes());
  // The rest is w and u, which every thread reads from the cache.
  EXPECT_NEAR(static_cast<double>(emulator::usage().traffic_bytes) / static_cast<double>(stated), 1.035, 0.035);
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedWkv4, testing::Values("wkv4_chunked"), EachKernel::name_of);

using EmulatedWkv6 = EachKernel;

TEST_P(EmulatedWkv6, ReadsOnlyItsNeighboursAtALogDecayOfMinus100) {
  const Operands example = random_operands(shape(2, 40, 2), {std::log(100), std::log(100)});
  Tensors expected = example.reference();
  std::ranges::fill(expected.at("grad_w"), 0);  // it is about 1e-42, which fp32 cannot hold
  EXPECT_TRUE(gives(example, expected));
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedWkv6, testing::Values("wkv6_chunked", "wkv6_recurrent"), EachKernel::name_of);

using EmulatedChunkedWkv6 = EachKernel;

TEST_P(EmulatedChunkedWkv6, MovesAtMostOneAndAHalfTimesItsOperands) {
  constexpr std::int64_t kOperands = 5 + 9;  // r, k, v, w and y; then the inputs again, and the gradient of each
  card::Card full = card;
  full.multiprocessors = 1;  // so that no sequence is cut
  for (const std::int64_t head_size : scan.head_sizes) {
    for (const std::int64_t tokens : {49, 196, 576}) {
      const card::Run example(full, kernel, random_operands(shape(1, tokens, 1, head_size)));
      emulator::usage() = {};
      example.forward();
      example.backward();
      const auto operands = static_cast<double>(kOperands * tokens * head_size * 2);
      EXPECT_LE(static_cast<double>(emulator::usage().traffic_bytes) / operands, 1.5) << tokens << " x " << head_size;
    }
  }
}

// A span is 128 tokens. The decay is so weak that each depends on all the others.
TEST_P(EmulatedChunkedWkv6, MatchesTheReferenceAroundTheBordersOfSpans) {
  for (const std::int64_t tokens : {127, 128, 129, 256, 273}) {
    EXPECT_TRUE(matches_reference(random_operands(shape(1, tokens, 2), {.low_w = -9, .high_w = -5})));
  }
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedChunkedWkv6, testing::Values("wkv6_chunked"), EachKernel::name_of);

TEST(EmulatedWkvPlans, LeaveNoSegmentEmptyAndCutOnlyWhatWouldNotFillTheCard) {
  const kernels::ScanKernel& kernel =
      *std::ranges::find(kernels::emulated::scan_kernels(), "wkv6_chunked", EachKernel::full_name);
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

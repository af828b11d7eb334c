// The CPU kernels alone, on one thread, for each SIMD target of this processor. For tuning them; `keel bench wkv`
// measures the operators as models use them.
#include <benchmark/benchmark.h>

#include <array>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "kernels/cpu/targets.h"
#include "kernels/wkv4/wkv4.h"
#include "kernels/wkv6/wkv6.h"
#include "kernels/wkv7/wkv7.h"

namespace keel::kernels {
namespace {

struct alignas(64) CacheLine {
  std::array<float, 16> values;
};

struct Buffers {
  explicit Buffers(const Sequences& shape) {
    std::mt19937 engine(shape.tokens);
    std::uniform_real_distribution<float> small(-0.1F, 0.1F);
    std::vector<CacheLine> values(shape.count() * shape.tokens * shape.head_size / 16);
    for (CacheLine& line : values) {
      for (float& value : line.values) value = small(engine);
    }
    tensors.fill(values);
    for (CacheLine& line : tensors[kW]) {
      for (float& value : line.values) value -= 2.0F;
    }
  }
  void* operator[](std::size_t index) { return tensors.at(index).data(); }
  float* z() { return tensors.back().front().values.data(); }

  static constexpr std::size_t kW = 0;
  std::array<std::vector<CacheLine>, 14> tensors;
};

using Pass = void (*)(const Sequences&, Range, Buffers&);

const std::array<std::pair<std::string, Pass>, 6> kPasses{{
    // With |w| up to 0.1, the decay is mild at 196 tokens and not at 3,136.
    {"wkv4_forward",
     [](const Sequences& shape, Range /*all*/, Buffers& x) {
       cpu::wkv4_forward(shape, {.end = shape.batch * wkv4_strips_per_image(shape)}, {x[1], x[2], x[3], x[4]}, x[7]);
     }},
    {"wkv4_backward",
     [](const Sequences& shape, Range /*all*/, Buffers& x) {
       cpu::wkv4_backward(shape, {.end = shape.batch * wkv4_strips_per_image(shape)}, {x[1], x[2], x[3], x[4]}, x[6],
                          {x[7], x[8], x[9], x[10]});
     }},
    {"wkv7_forward",
     [](const Sequences& shape, Range all, Buffers& x) {
       cpu::wkv7_forward(shape, all, {x[1], x[Buffers::kW], x[2], x[3], x[4], x[5]}, x[7], x.z());
     }},
    {"wkv7_backward",
     [](const Sequences& shape, Range all, Buffers& x) {
       cpu::wkv7_backward(shape, all, {x[1], x[Buffers::kW], x[2], x[3], x[4], x[5]}, x.z(), x[6],
                          {x[7], x[8], x[9], x[10], x[11], x[12]});
     }},
    {"wkv6_forward", [](const Sequences& shape, Range all,
                        Buffers& x) { cpu::wkv6_forward(shape, all, {x[1], x[2], x[3], x[Buffers::kW], x[4]}, x[7]); }},
    {"wkv6_backward",
     [](const Sequences& shape, Range all, Buffers& x) {
       cpu::wkv6_backward(shape, all, {x[1], x[2], x[3], x[Buffers::kW], x[4]}, x[6], {x[7], x[8], x[9], x[10], x[11]});
     }},
}};

void measure(benchmark::State& state, const cpu::Target& target, Pass pass) {
  const cpu::ScopedTarget scope(target);
  const Sequences shape{
      .batch = 8, .tokens = state.range(0), .heads = 192 / state.range(1), .head_size = state.range(1)};
  Buffers buffers(shape);
  while (state.KeepRunning()) pass(shape, {.begin = 0, .end = shape.count()}, buffers);
  state.counters["per_token_and_head"] =
      benchmark::Counter(static_cast<double>(shape.count() * shape.tokens),
                         benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert);
}

}  // namespace
}  // namespace keel::kernels

int main(int argc, char** argv) {
  for (const auto& target : keel::kernels::cpu::available_targets()) {
    for (const auto& [name, pass] : keel::kernels::kPasses) {
      benchmark::RegisterBenchmark(target.name + "/" + name, keel::kernels::measure, target, pass)
          ->ArgsProduct({{196, 3136}, {32, 64}})
          ->ArgNames({"T", "N"})
          ->Unit(benchmark::kMillisecond);
    }
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}

#include "card/check.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <set>
#include <string_view>

#include "card/run.h"

namespace keel::card {
namespace {

using kernels::Element;
using kernels::ScanKernel;

template <class... Values>
void print(std::ostream& out, const char* format, Values... values) {
  std::array<char, 256> line{};
  std::snprintf(line.data(), line.size(), format, values...);
  out << line.data() << '\n' << std::flush;
}

std::string label_of(const ScanKernel& kernel) { return std::string(kernel.op) + " " + std::string(kernel.method); }

const char* label_of(Element element) {
  if (element == Element::kFloat32) return "fp32";
  return element == Element::kBFloat16 ? "bf16" : "fp16";
}

std::int64_t heads_of(const Scan& scan, std::int64_t width, std::int64_t head_size) {
  return scan.has_heads ? width / head_size : width;
}

bool check_one(const Card& card, const ScanKernel& kernel, Element element, const std::vector<Size>& sizes,
               std::ostream& out) {
  const Scan& scan = find_scan(kernel.op);
  Deviation worst;
  kernels::Sequences worst_shape;
  for (const auto& [batch, tokens, columns, width] : sizes) {
    for (const std::int64_t head_size : scan.head_sizes) {
      for (const bool turned : {false, true}) {
        const std::int64_t heads = heads_of(scan, width, head_size) - (turned && !scan.has_heads ? 3 : 0);
        const kernels::Sequences shape{batch, tokens, heads, head_size, element, turned ? columns : 1, turned};
        const Operands operands = Operands::random(scan, shape, {.high_w = kernel.op == "wkv6" && turned ? 4 : -0.5});
        const Run run(card, kernel, operands);
        run.forward();
        run.backward();
        if (turned) run.infer();
        const Deviation found = worst_of(run.results(), operands.reference());
        if (found.error < worst.error) continue;
        worst = found;
        worst_shape = shape;
      }
    }
  }
  const bool passed = worst.error <= kernel.tolerance(element);
  print(out, "%-22s %s  %-6s error %.1e of at most %.0e, in %s at %ld tokens and N = %ld", label_of(kernel).c_str(),
        label_of(element), passed ? "passed" : "FAILED", worst.error, kernel.tolerance(element), worst.tensor.c_str(),
        worst_shape.tokens, worst_shape.head_size);
  return passed;
}

double best_seconds(const Card& card, const std::function<void()>& work) {
  constexpr int kRounds = 3;
  constexpr int kCallsPerRound = 4;  // so that the time to launch is hidden, as it is in training
  const auto calls = [&] {
    for (int call = 0; call < kCallsPerRound; ++call) work();
  };
  std::array<double, kRounds> rounds{};
  std::ranges::generate(rounds, [&] { return card.seconds(calls) / kCallsPerRound; });
  return std::ranges::min(rounds);
}

double copy_bandwidth(const Card& card, std::size_t bytes) {
  const std::shared_ptr<void> from = card.allocate(bytes), to = card.allocate(bytes);
  return 2 * static_cast<double>(bytes) / best_seconds(card, [&] { card.copy(to.get(), from.get(), bytes); });
}

bool measure_one(const Card& card, const Operands& image, std::int64_t batch, double bandwidth, std::ostream& out) {
  const Tensors expected = image.reference();
  bool all_passed = true;
  for (const ScanKernel& kernel : card.kernels) {
    if (kernel.op != image.scan->op || card.architecture < kernel.oldest_architecture) continue;
    const Run run(card, kernel, image, batch);
    const double forward = best_seconds(card, [&] { run.forward(); });
    const double backward = best_seconds(card, [&] { run.backward(); });
    const auto forward_bytes = static_cast<double>(run.plan().forward_traffic_bytes);
    const auto backward_bytes = static_cast<double>(run.plan().backward_traffic_bytes);
    const double error =
        std::max(worst_of(run.results(0), expected).error, worst_of(run.results(batch - 1), expected).error);
    const bool passed = error <= kernel.tolerance(image.shape.element);
    print(out, "%-22s %5ld %6ld %5ld %4ld %8ld %10.3f %4.0f%% %11.3f %4.0f%% %5.0f%% %7.0f%%  %s",
          label_of(kernel).c_str(), batch, image.shape.tokens, image.shape.heads, image.shape.head_size,
          run.plan().segments, 1e3 * forward, 100 * forward_bytes / forward / bandwidth, 1e3 * backward,
          100 * backward_bytes / backward / bandwidth,
          100 * (forward_bytes + backward_bytes) / (forward + backward) / bandwidth,
          100 * static_cast<double>(run.operand_bytes()) / (forward + backward) / bandwidth,
          passed ? "passed" : "FAILED");
    all_passed &= passed;
  }
  return all_passed;
}

}  // namespace

bool check_results(const Card& card, const std::vector<Size>& sizes, std::ostream& out) {
  bool passed = true;
  for (const ScanKernel& kernel : card.kernels) {
    if (card.architecture < kernel.oldest_architecture) {
      print(out, "%-22s not run: it needs sm_%d", label_of(kernel).c_str(), kernel.oldest_architecture);
      continue;
    }
    for (const Element element : kernel.elements) passed &= check_one(card, kernel, element, sizes, out);
  }
  return passed;
}

bool measure_speed(const Card& card, const std::vector<Size>& sizes, std::size_t copy_bytes, std::ostream& out) {
  const double bandwidth = copy_bandwidth(card, copy_bytes);
  print(out,
        "A copy reads and writes %.0f GB/s. Percentages are each kernel's traffic as a share of that;\nthe last counts "
        "only its inputs and results.",
        bandwidth / 1e9);
  out << "bf16                   batch tokens heads    N segments forward ms       backward ms         both operands\n";
  bool passed = true;
  std::set<std::string_view> ops;
  for (const ScanKernel& kernel : card.kernels) ops.insert(kernel.op);
  for (const auto& [batch, tokens, columns, width] : sizes) {
    for (const std::string_view op : ops) {
      const Scan& scan = find_scan(op);
      for (const std::int64_t head_size : scan.head_sizes) {
        const kernels::Sequences shape{1,      tokens, heads_of(scan, width, head_size), head_size, Element::kBFloat16,
                                       columns};
        passed &= measure_one(card, Operands::random(scan, shape), batch, bandwidth, out);
      }
    }
  }
  return passed;
}

}  // namespace keel::card

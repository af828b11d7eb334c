// The double-precision references, against the formulas written with LibTorch's operators and its autograd.
#include <ATen/ATen.h>

#include "support/wkv_cases.h"

namespace keel::test {
namespace {

constexpr double kDoubleRounding = 1e-12;

at::Tensor rank_one(const at::Tensor& column, const at::Tensor& row) {
  return column.unsqueeze(-1) * row.unsqueeze(-2);
}
at::Tensor times(const at::Tensor& state, const at::Tensor& x) { return (state * x.unsqueeze(-2)).sum(-1); }

at::Tensor wkv7_formula(const NamedTensors& x) {
  at::Tensor state = at::zeros({1, 1}, at::kDouble);
  std::vector<at::Tensor> y;
  for (std::int64_t t = 0; t < x.at("r").size(1); ++t) {
    const auto now = [&](const char* name) { return x.at(name).select(1, t); };
    const at::Tensor decay = (-now("w").exp()).exp().unsqueeze(-2);
    state = (state * decay) + rank_one(times(state, now("a")), now("b")) + rank_one(now("v"), now("k"));
    y.push_back(times(state, now("r")));
  }
  return at::stack(y, 1);
}

/// No recurrence: token t reads each other token s through the decays of the tokens between them.
at::Tensor wkv6_formula(const NamedTensors& x) {
  const std::int64_t tokens = x.at("r").size(1);
  std::vector<at::Tensor> y;
  for (std::int64_t t = 0; t < tokens; ++t) {
    at::Tensor sum = at::zeros({}, at::kDouble);
    for (std::int64_t s = 0; s < tokens; ++s) {
      const at::Tensor between = x.at("w").slice(1, std::min(s, t) + 1, std::max(s, t));
      const at::Tensor weight = s == t ? x.at("u") : (-between.exp().sum(1)).exp();
      const at::Tensor match = (x.at("r").select(1, t) * weight * x.at("k").select(1, s)).sum(-1, /*keepdim=*/true);
      sum = sum + (match * x.at("v").select(1, s));
    }
    y.push_back(sum);
  }
  return at::stack(y, 1);
}

/// The softmax of a T x T table for each channel.
at::Tensor wkv4_formula(const NamedTensors& x) {
  const at::Tensor places = at::arange(x.at("k").size(1), at::kDouble);
  const at::Tensor gaps = (places.unsqueeze(1) - places).abs().unsqueeze(-1);
  const at::Tensor logits = x.at("k").unsqueeze(1) + at::where(gaps == 0, x.at("u"), (1 - gaps) * x.at("w"));
  return (logits.softmax(2) * x.at("v").unsqueeze(1)).sum(2);
}

/// The formula, on the tokens in the order of `visits`.
NamedTensors by_formula(const WkvCase& example, const std::vector<std::int64_t>& visits) {
  const at::Tensor order = at::tensor(visits);
  NamedTensors leaves;
  NamedTensors scanned;
  for (const char letter : example.letters()) {
    const at::Tensor leaf = leaves[{letter}] = example.inputs.at({letter}).to(at::kDouble).requires_grad_();
    scanned[{letter}] = leaf.dim() < 3 ? leaf : leaf.index_select(1, order);
  }
  const auto formula = example.version == 4 ? wkv4_formula : (example.version == 6 ? wkv6_formula : wkv7_formula);
  const at::Tensor y = formula(scanned).index_select(1, order.argsort());
  y.backward(example.inputs.at("grad_y").to(at::kDouble));
  NamedTensors results{{"y", y}};
  for (const auto& [letter, leaf] : leaves) results["grad_" + letter] = leaf.grad();
  return results;
}

TEST(WkvReference, EqualsTheFormulaInEveryScanOrder) {
  const std::vector<std::pair<ScanOrder, std::vector<std::int64_t>>> scans{
      {ScanOrder::kRows, {0, 1, 2, 3, 4, 5}},
      {ScanOrder::kRowsReversed, {5, 4, 3, 2, 1, 0}},
      {ScanOrder::kColumns, {0, 3, 1, 4, 2, 5}},
      {ScanOrder::kColumnsReversed, {5, 2, 4, 1, 3, 0}}};
  for (const int version : {4, 6, 7}) {
    const WkvCase example = WkvCase::random(version, {2, 6, 3, 5}, -3, -0.5);
    for (const auto& [order, visits] : scans) {
      EXPECT_TRUE(all_near(example.run(at::kDouble, order, {.rows = 2, .columns = 3}), by_formula(example, visits),
                           kDoubleRounding))
          << "wkv" << version << ", order " << static_cast<int>(order);
    }
  }
}

TEST(WkvReference, EqualsTheFormulaOfWkv4WhereItsExponentialsOverflow) {
  WkvCase example = WkvCase::random(4, {2, 6, 1, 40});
  example.inputs.at("k").mul_(4).add_(1000);
  example.inputs.at("w").slice(0, 20).mul_(500);
  example.inputs.at("u").slice(0, 10, 30).mul_(1000);
  EXPECT_TRUE(all_near(example.run(at::kDouble), by_formula(example, {0, 1, 2, 3, 4, 5}), 100 * kDoubleRounding));
}

}  // namespace
}  // namespace keel::test

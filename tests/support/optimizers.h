// What Muon and LAMB must do on any device.
#pragma once

#include <ATen/ops/stack.h>

#include "ops/update/orthogonalize.h"
#include "optim/optimizer.h"
#include "support/files.h"
#include "support/tensors.h"

namespace keel::test {

/// The iteration as timm writes it, in double, with each result rounded to `type`.
inline at::Tensor iterated_by_formula(const at::Tensor& matrix, c10::ScalarType type) {
  const auto rounded = [&](const at::Tensor& x) { return x.to(type).to(at::kDouble); };
  at::Tensor x = rounded(matrix.flatten(1));
  const bool is_tall = x.size(0) > x.size(1);
  if (is_tall) x = x.t();
  x = rounded(x.div(rounded(x.norm().clamp_min(1e-7))));
  for (const auto& [a, b, c] : {std::array{4.0848, -6.8946, 2.9270},
                                {3.9505, -6.3029, 2.6377},
                                {3.7418, -5.5913, 2.3037},
                                {2.8769, -3.1427, 1.2046},
                                {2.8366, -3.0525, 1.2012}}) {
    const at::Tensor gram = rounded(x.mm(x.t()));
    x = rounded(x.addmm(rounded(gram.addmm(gram, gram, b, c)), x, a));
  }
  return (is_tall ? x.t() : x).reshape(matrix.sizes());
}

inline void orthogonalize_all(const Tensors& matrices, c10::ScalarType type) {
  std::vector<Tensors> batches;
  for (const std::vector<std::size_t>& places : ops::matrix_batches(matrices)) {
    Tensors& batch = batches.emplace_back();
    for (const std::size_t i : places) batch.push_back(matrices[i]);
  }
  ops::orthogonalize(batches, type);
}

/// Wide, tall and square, of one shape and of many, one in columns, one of zeros and one below the least norm.
inline Tensors assorted_matrices(c10::Device device) {
  Tensors all;
  for (const at::DimVector& shape : std::vector<at::DimVector>{
           {12, 20}, {20, 12}, {12, 20}, {16, 16}, {4, 37}, {8, 3, 3, 3}, {40, 3, 2}, {67, 150}, {150, 67}}) {
    all.push_back(random_tensor(shape, all.size() + 1).div(3).to(device));
  }
  all.insert(all.end(), {all[0].t().contiguous().t(), all[0].mul(0), all[1].mul(1e-9)});
  return all;
}

inline void expect_the_iteration_of_the_formula(c10::Device device) {
  // Five iterations multiply the error of a small singular value by up to 500.
  for (const auto& [type, tolerance] : {std::pair{at::kFloat, 1e-4}, {at::kBFloat16, 5e-2}}) {
    const Tensors matrices = assorted_matrices(device), given = assorted_matrices(at::kCPU);
    orthogonalize_all(matrices, type);
    for (std::size_t i = 0; i < given.size(); ++i) {
      const at::Tensor result = matrices[i].cpu();
      EXPECT_TRUE(is_near(result, iterated_by_formula(given[i], type), tolerance)) << type << ", matrix " << i;
      EXPECT_TRUE(is_near(result, result.to(type), 0));
    }
  }
}

inline void expect_the_same_bits_from_any_ranks(c10::Device device) {
  const auto result_of = [&](const optim::Ranks& ranks) {
    const Tensors matrices = assorted_matrices(device);
    optim::SharedOrthogonalization(matrices, ranks)(matrices);
    return matrices;
  };
  const Tensors alone = result_of({});
  for (const int count : {3, 13}) {  // with the second, some have nothing to do
    Tensors sent;
    for (int rank = 0; rank < count; ++rank) result_of({rank, count, [&](const at::Tensor& x) { sent.push_back(x); }});
    const at::Tensor all = at::stack(sent).cpu().to(at::kFloat), senders = all.ne(0).sum(0);
    EXPECT_EQ(senders.max().item<int>(), 1);
    EXPECT_LT(all.ne(0).sum(1).max().item<int>(), senders.sum().item<int>());
    for (const int rank : {0, count - 1}) {
      const Tensors shared = result_of({rank, count, [&](const at::Tensor& x) { x.copy_(all.sum(0)); }});
      for (std::size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(is_near(shared[i].cpu(), alone[i].cpu(), 0)) << i;
    }
  }
}

/// Ten steps of `run`, which is lamb, muon or nmuon, against timm's in float64.
inline void expect_timms_trajectory(const std::string& run, c10::Device device, c10::ScalarType iteration,
                                    double tolerance) {
  const fs::path file = reference_file("golden/optimizers.safetensors");
  KEEL_SKIP_WITHOUT(file);
  const NamedTensors golden = read_tensors(file), initial = under_prefix(golden, "init.");
  std::vector<optim::Parameter> parameters;
  for (const auto& [name, value] : initial) {
    parameters.push_back({name, value.clone().to(device), name != "pos_embed" && name != "bias"});
  }
  const OptimizerSettings lamb{.name = "lamb", .clip_norm = {}};
  const OptimizerSettings muon{
      .name = "muon", .clip_norm = {}, .betas = {0.9, 0.95}, .eps = 1e-7, .momentum = 0.95, .nesterov = run == "nmuon"};
  optim::Optimizer optimizer(parameters, run == "lamb" ? lamb : muon, {}, iteration);
  std::map<std::string, Tensors> values;
  for (std::int64_t step = 0; step < 10; ++step) {
    for (const optim::Parameter& parameter : parameters) {
      parameter.value.mutable_grad() = golden.at("grad." + parameter.name)[step].clone().to(device);
    }
    optimizer.update(golden.at("lr")[step].item<double>());
    for (const optim::Parameter& parameter : parameters) values[parameter.name].push_back(parameter.value.clone());
  }
  ASSERT_EQ(initial.size(), 10U);
  for (const auto& [name, start] : initial) {
    const at::Tensor expected = under_prefix(golden, run + ".").at(name).sub(start);
    EXPECT_TRUE(is_near(at::stack(values.at(name)).cpu().sub(start), expected, tolerance)) << run << ", " << name;
  }
}

/// The tolerances are ten and four times the errors of timm itself in those types.
inline void expect_timms_trajectories(c10::Device device) {
  for (const char* run : {"lamb", "muon", "nmuon"}) expect_timms_trajectory(run, device, at::kFloat, 3e-5);
  for (const char* run : {"muon", "nmuon"}) expect_timms_trajectory(run, device, at::kBFloat16, 5e-2);
}

}  // namespace keel::test

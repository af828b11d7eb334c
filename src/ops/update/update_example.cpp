#include "ops/update/update_example.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <spdlog/fmt/fmt.h>

#include <limits>
#include <numeric>

#include "ops/registry.h"

namespace keel::ops {
namespace {

struct UpdateCase {
  const char* name;
  FusedOptimizer optimizer;
  int moments;
  /// Clipping, the loss scale and the average.
  bool has_options;
  bool overflows = false;
};

UpdateExample example_of(const UpdateCase& kind, c10::Device device, const std::vector<std::int64_t>& sizes) {
  constexpr float kScale = 128;
  const at::Generator generator = at::detail::createCPUGenerator(1);
  const auto normal = [&](std::int64_t size, double deviation) {
    return at::empty({size}).normal_(0, deviation, generator);
  };
  const auto scalar = [&](float value) { return at::full({}, value).to(device); };

  const bool is_muon = kind.optimizer == FusedOptimizer::kMuon;
  // The iteration has tests of its own. In bf16 it would hide the kernels' errors behind its rounding.
  const auto for_the_iteration = [](const std::vector<at::Tensor>& directions) {
    for (const at::Tensor& direction : directions) direction.mul_(-0.5);
  };

  // The rate is so large, and the moments so small, that every term shows in the results.
  UpdateExample example{.name = kind.name,
                        .operands = {.steps = scalar(3)},
                        .rule = {.optimizer = kind.optimizer,
                                 .rate = 0.3,
                                 .weight_decay = 0.2,
                                 .betas = {0.9, 0.99},
                                 .eps = 1e-3,
                                 .momentum = kind.moments > 0 ? 0.8 : 0,
                                 .average_decay = 0.9,
                                 .nesterov = is_muon && kind.has_options,
                                 .orthogonalize = for_the_iteration}};
  at::Tensor bucket = normal(std::reduce(sizes.begin(), sizes.end()), kind.has_options ? kScale : 1);
  if (kind.has_options) {
    example.rule.clip_norm = 0.5 * bucket.norm().item<double>() / kScale;
    example.operands.loss_scale = scalar(kScale);
    example.operands.average_steps = scalar(20);
  }
  if (kind.overflows) bucket[-1].fill_(std::numeric_limits<float>::infinity());
  bucket = bucket.to(device);

  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    UpdatedTensor tensor{.value = normal(size, 1).to(device),
                         .gradient = bucket.narrow(0, start, size),
                         .is_decayed = example.operands.tensors.size() % 2 == 0,
                         .rate_scale = example.operands.tensors.size() % 3 == 1 ? 0.5 : 1,
                         .is_orthogonalized = is_muon && example.operands.tensors.size() % 3 != 0};
    if (kind.moments > 0) tensor.first = normal(size, 0.1).to(device);
    if (kind.moments > 1 && !tensor.is_orthogonalized) tensor.second = normal(size, 0.1).square().to(device);
    if (kind.has_options) tensor.average = normal(size, 1).to(device);
    example.operands.tensors.push_back(std::move(tensor));
    start += size;
  }
  return example;
}

CheckResult check_update(const KernelCase& checked, const std::function<void()>& on_start) {
  const std::vector<std::int64_t> sizes{5, 64, 17001, 35};  // the third has two pieces
  const std::vector<UpdateExample> examples = UpdateExample::all(checked.device, sizes);
  const std::vector<UpdateExample> on_cpu = UpdateExample::all(at::kCPU, sizes);
  on_start();

  CheckResult result;
  for (std::size_t i = 0; i < examples.size() && result.passed(); ++i) {
    const NamedTensors actual = examples[i].results_of(run_update);
    for (const auto& [name, expected] : on_cpu[i].results_of(run_composed_update)) {
      result.compare(actual.at(name), expected, tolerance_of(*checked.kernel, at::kFloat),
                     fmt::format("in {}, {}", examples[i].name, name));
    }
  }
  return result;
}

const bool kUpdateRegistered = add_to_registry({
    .op = {.name = "update", .cpu_kernel = Kernel{.name = "fused"}, .gpu_kernels = {{.name = "fused"}}},
    .checked_per = CheckedPer::kDevice,
    .fallback = {.name = "composed"},
    .fallback_text = "LibTorch's operators",
    .check = check_update,
});

}  // namespace

std::vector<UpdateExample> UpdateExample::all(c10::Device device, const std::vector<std::int64_t>& sizes) {
  using enum FusedOptimizer;
  std::vector<UpdateExample> examples;
  for (const UpdateCase& kind : {UpdateCase{"AdamW", kAdamW, 2, true},
                                 {"plain AdamW", kAdamW, 2, false},
                                 {"SGD", kSgd, 1, true},
                                 {"plain SGD", kSgd, 0, false},
                                 {"LAMB", kLamb, 2, true},
                                 {"Muon", kMuon, 2, true},
                                 {"plain Muon", kMuon, 2, false},
                                 {"an overflow", kLamb, 2, true, /*overflows=*/true}}) {
    examples.push_back(example_of(kind, device, sizes));
  }
  return examples;
}

NamedTensors UpdateExample::results_of(UpdateFindings (*run)(const UpdateOperands&, const UpdateRule&)) const {
  const UpdateFindings found = run(operands, rule);
  NamedTensors results;
  const auto add = [&](const std::string& key, const at::Tensor& x) {
    if (x.defined()) results[key] = x.cpu();
  };
  add("the norm", found.grad_norm.cpu().nan_to_num(-1, -1));
  add("the skip", found.skipped);
  add("the worst tensor", found.worst);
  add("the count", operands.steps);
  add("the average's count", operands.average_steps);
  for (std::size_t i = 0; i < operands.tensors.size(); ++i) {
    const UpdatedTensor& tensor = operands.tensors[i];
    add(fmt::format("weight {}", i), tensor.value);
    add(fmt::format("first moment {}", i), tensor.first);
    add(fmt::format("second moment {}", i), tensor.second);
    add(fmt::format("average {}", i), tensor.average);
  }
  return results;
}

}  // namespace keel::ops

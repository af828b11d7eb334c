#include "ops/fused/fused_example.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>
#include <torch/csrc/autograd/autograd.h>

#include <bit>
#include <map>
#include <tuple>

#include "core/compute.h"
#include "ops/accelerator.h"
#include "ops/copies.h"
#include "ops/registry.h"

namespace keel::ops {
namespace {

/// Multiples of 1/64 between -2 and 2.
at::Tensor exact_values(at::IntArrayRef shape, const at::Generator& generator) {
  return at::empty(shape).random_(-128, 128, generator).div_(64);
}

/// Each letter is an operand: x is there, - is absent, and a digit is a stack of so many tokens, or so many scalars.
struct Variant {
  std::string_view tokens, parameters;
  bool drops = false;
  ScanOrder order = ScanOrder::kRows;
  bool has_one_head = false;
  bool has_grid = true;
};

std::vector<Variant> variants_of(Fused op) {
  using enum Fused;
  using enum ScanOrder;
  static const std::map<Fused, std::vector<Variant>> kVariants{
      {kNorm, {Variant{"x", "xx"}}},
      {kAddNorm, {{"xx", "xx"}, {"xx", "xx", true}}},
      {kMixNorm, {Variant{"xx", "xx2"}}},
      {kResidual, {{"xx-", "---"}, {"xxx", "---", true}, {"xx-", "--x"}, {"xx-", "xx-"}, {"xxx", "xxx", true}}},
      {kShiftBlend,
       {{"x", "x"},
        {.tokens = "x", .parameters = "x", .has_grid = false},
        {.tokens = "x", .parameters = "x", .order = kRowsReversed, .has_grid = false},
        {"x", "x", false, kRowsReversed},
        {"x", "x", false, kColumnsReversed},
        {"x", "x", false, kColumns}}},
      {kBlends, {{"xx4", "xxxx"}, {"xx5", "xxxxx"}}},
      {kShiftMixes, {{"x", "xx"}, {"x", "xxx", false, kRows, true}}},
      {kWkv7Operands, {{"xxx-x4", "xxxx-x"}, {"xxxxx5", "xxxxxx"}}},
      {kWkv7Output, {Variant{"xxx", "xx"}}},
      {kWkv6Output, {{"xx", "xx--"}, {"xx", "xxxx"}}},
      {kWkv4Output, {{"xx", "--"}, {"xx", "xx"}}},
      {kGatedNorm, {{"x-", "xx"}, {"xx", "xx"}}},
      {kDepthwiseConv, {{"x", "xxxxxxxxx-"}, {"x", "xxxxxxxxxx"}}},
      {kSquaredRelu, {{"x", "--"}, {"x", "xx"}}},
      {kSwiglu, {Variant{"xx", ""}}}};
  return kVariants.contains(op) ? kVariants.at(op) : std::vector{Variant{"x", ""}};
}

/// What `run` makes of a cast, of a transposed cast back, of zeros and of a sum, each with partial tiles.
Tensors example_copies(void (*run)(const std::vector<Copy>&), c10::Device device, c10::ScalarType type) {
  const at::Tensor values = exact_values({75, 40}, at::detail::createCPUGenerator(1));
  const at::Tensor wide = values.to(device), narrow = values.to(device, type);
  const at::Tensor cast = narrow.new_empty({79, 40}), turned = wide.new_empty({40, 75}), sum = wide.new_empty({40});
  run({{wide, cast.slice(0, 0, 75)}, {{}, cast.slice(0, 75)}, {narrow.t(), turned}, {wide, sum}});
  return {cast, turned, sum};
}

/// Checks the copies, and every variant of every operator, in two shapes. One has many blocks, with several rows in a
/// warp. The other has heads of 64, and rows that span warps, whose sums go through shared memory.
CheckResult check_fused(const KernelCase& checked, const std::function<void()>& on_start) {
  const c10::Device device = checked.device;
  const unsigned images = device.is_cpu() ? 2 : std::bit_ceil(static_cast<unsigned>(gpu_of(device).multiprocessors));
  const FusedExample::Shape tall{.batch = images, .grid = {.rows = 4, .columns = 7}, .width = 32, .head_size = 32};
  const FusedExample::Shape wide{.batch = 2, .grid = {.rows = 3, .columns = 2}, .width = 320, .head_size = 64};
  std::vector<std::pair<FusedExample, Tensors>> cases;
  for (const Fused op : all_fused()) {
    for (const FusedExample::Shape& shape : {tall, wide}) {
      for (const FusedExample& example : fused_examples(op, shape)) {
        cases.emplace_back(example, example.results(run_composed, at::kCPU, at::kDouble));
      }
    }
  }
  // The driver loads or compiles LibTorch's code at its first use, which must not count as the kernels' time.
  std::ignore = cases.front().first.results(run_composed, device, checked.type);
  const Tensors right_copies = example_copies(run_composed_copies, at::kCPU, checked.type);
  on_start();

  CheckResult result;
  const Tensors copies = example_copies(run_copies, device, checked.type);
  for (std::size_t i = 0; i < copies.size(); ++i) {
    result.compare(copies[i].cpu(), right_copies[i], /*tolerance=*/0, fmt::format("in the copies, result {}", i));
  }
  for (const auto& [example, expected] : cases) {
    if (!result.passed()) break;
    const Tensors actual = example.results(run_fused, device, checked.type);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      result.compare(actual[i].cpu(), expected.at(i), tolerance_of(*checked.kernel, checked.type),
                     fmt::format("in {}, result {}", name_of(example.op), i));
    }
  }
  return result;
}

/// The fused operators are checked, and used or passed over, as one.
const bool kFusedRegistered = add_to_registry({
    .op = {.name = "operators", .cpu_kernel = Kernel{.name = "fused"}, .gpu_kernels = {{.name = "fused"}}},
    .checked_per = CheckedPer::kType,
    .fallback = {.name = "composed"},
    .fallback_text = "LibTorch's operators",
    .check = check_fused,
});

}  // namespace

std::vector<FusedExample> fused_examples(Fused op, const FusedExample::Shape& shape) {
  const at::Generator generator = at::detail::createCPUGenerator(static_cast<std::uint64_t>(op));
  std::vector<FusedExample> examples;
  for (const Variant& variant : variants_of(op)) {
    FusedOperands operands{.eps = 1e-3,
                           .head_size = variant.has_one_head ? shape.width : shape.head_size,
                           .grid = variant.has_grid ? shape.grid : Grid(),
                           .order = variant.order};
    for (const char kind : variant.tokens) {
      at::DimVector sizes{shape.batch, shape.grid.tokens(), shape.width};
      if (kind != 'x') sizes.insert(sizes.begin(), kind - '0');
      operands.tokens.push_back(kind == '-' ? at::Tensor() : exact_values(sizes, generator));
    }
    for (const char kind : variant.parameters) {
      operands.parameters.push_back(kind == '-' ? at::Tensor()
                                                : exact_values({kind == 'x' ? shape.width : kind - '0'}, generator));
    }
    if (variant.drops) operands.scales = exact_values({shape.batch}, generator);
    examples.push_back({op, operands});
  }
  return examples;
}

Tensors leaves_of(const FusedOperands& operands) {
  Tensors leaves = concatenate(operands.tokens, operands.parameters);
  std::erase_if(leaves, [](const at::Tensor& x) { return !x.defined(); });
  return leaves;
}

FusedOperands FusedExample::placed(c10::Device device, c10::ScalarType precision, std::int64_t copies) const {
  FusedOperands moved = operands;
  moved.tokens = map_tensors(signature_of(op).typed(operands.tokens, precision), [&](const at::Tensor& x) {
    return x.to(device).tile({copies, 1, 1}).detach().requires_grad_();
  });
  moved.parameters = map_tensors(operands.parameters, [&](const at::Tensor& x) {
    return x.to(device, precision == at::kDouble ? precision : at::kFloat).detach().requires_grad_();
  });
  if (moved.scales.defined()) moved.scales = moved.scales.to(device).repeat({copies});
  return moved;
}

Tensors FusedExample::results(const std::function<Tensors(Fused, const FusedOperands&)>& run, c10::Device device,
                              c10::ScalarType precision) const {
  const c10::AutoGradMode with_grad(true);
  const FusedOperands inputs = placed(device, precision);
  Tensors all = [&] {
    const Autocast autocast({.device = device, .precision = precision == at::kDouble ? at::kFloat : precision});
    return run(op, inputs);
  }();
  const at::Generator generator = at::detail::createCPUGenerator(all_fused().size());  // the seed of no operands
  Tensors grad_outputs;
  for (const at::Tensor& y : all) grad_outputs.push_back(exact_values(y.sizes(), generator).to(y.options()));
  const Tensors grads = torch::autograd::grad(all, leaves_of(inputs), grad_outputs);
  return concatenate(map_tensors(all, std::mem_fn(&at::Tensor::detach)), grads);
}

}  // namespace keel::ops

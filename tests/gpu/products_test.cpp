// The matrix products on a GPU: the precision of their sums over tokens, and what they ask of cuBLAS.
#include "ops/linear/products.h"

#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/autograd.h>

#include "gpu/fixtures.h"
#include "models/registry.h"
#include "runtime/devices.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class GpuProducts : public OnGpu<> {
 protected:
  /// Sums in fp32, in any order. One rounding to fp16 is 5e-4, and to bf16 4e-3.
  static constexpr double kFp32Sums = 2e-5;

  GpuProducts() { at::globalContext().setAllowTF32CuBLAS(false); }

  /// The operands, and then the results, of each call that `work` makes of the operators with these names.
  static std::vector<ops::Tensors> calls_in(const Words& names, const std::function<void()>& work) {
    static Words wanted;
    static std::vector<ops::Tensors> calls;
    wanted = names;
    const auto note = [](const at::RecordFunction& call, at::ArrayRef<c10::IValue> values) {
      if (std::ranges::count(wanted, std::string_view(call.name())) == 0) return;
      ops::Tensors tensors;
      for (const c10::IValue& value : values) {
        if (value.isTensor()) tensors.push_back(value.toTensor());
        if (value.isTensorList()) tensors = ops::concatenate(tensors, value.toTensorVector());
      }
      if (!tensors.empty() && !tensors.front().is_cpu()) calls.push_back(tensors);
    };
    using Note = decltype(note);
    at::RecordFunctionCallback callback(
        [](const at::RecordFunction& call) {
          Note()(call, call.inputs());
          return std::unique_ptr<at::ObserverContext>();
        },
        [](const at::RecordFunction& call, at::ObserverContext* /*context*/) { Note()(call, call.outputs()); });
    const at::CallbackHandle handle = at::addThreadLocalCallback(callback.needsInputs(true).needsOutputs(true));
    work();
    at::removeCallback(handle);
    return std::exchange(calls, {});
  }

  /// The gradients of the weights in `product`, against the CPU's in fp64. Random operands are exact in 16 bits.
  static void expect_fp32_sums(const at::Tensor& x, const ops::Tensors& weights,
                               const std::function<at::Tensor(const at::Tensor&, const ops::Tensors&)>& product) {
    const auto gradients = [&](c10::Device place, c10::ScalarType type) {
      ops::Tensors leaves;
      for (const at::Tensor& weight : weights) {
        leaves.push_back(weight.to(place, c10::promoteTypes(type, at::kFloat)).detach().requires_grad_());
      }
      const at::Tensor y = product(x.to(place, type), leaves);
      return torch::autograd::grad({y}, leaves, {random_tensor(y.sizes(), 9).to(place, type)});
    };
    const ops::Tensors expected = gradients(at::kCPU, at::kDouble);
    for (const c10::ScalarType type : precisions()) {
      const ops::Tensors actual = gradients(device(), type);
      for (std::size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(is_near(actual[i], expected[i], kFp32Sums)) << x.sizes() << ' ' << type << ", weight " << i;
      }
    }
  }
};

TEST_F(GpuProducts, SumTheGradientsOfWeightsAndBiasesInFp32OverAnyNumberOfRows) {
  const auto linear = [](const at::Tensor& x, const ops::Tensors& w) { return ops::linear(x, w[0], w[1]); };
  const auto down = [](const at::Tensor& x, const ops::Tensors& w) { return ops::linear(x, w[0].t()); };
  for (const std::int64_t rows : {1, 511, 2048, 2053}) {  // the last is a prime
    const at::Tensor x = random_tensor({rows, 40}, 1), stack = random_tensor({2, rows, 24}, 2);
    expect_fp32_sums(x, {random_tensor({24, 40}, 3), random_tensor({24}, 4)}, linear);
    expect_fp32_sums(x, {random_tensor({40, 24}, 3)}, down);
    expect_fp32_sums(stack, {random_tensor({24, 40}, 3), random_tensor({24, 40}, 4)}, ops::stacked_matmul);
    expect_fp32_sums(stack.transpose(0, 1).contiguous().transpose(0, 1), {random_tensor({2, 24, 40}, 3)},
                     ops::stacked_matmul);
  }
  expect_fp32_sums(random_tensor({600, 192}, 1), {random_tensor({192, 192}, 3), random_tensor({192}, 4)}, linear);
}

TEST_F(GpuProducts, KeepASumOverTokensThatFp16CouldNotHold) {
  const at::Tensor weight = at::ones({8, 8}, device()).requires_grad_(),
                   bias = at::ones({8}, device()).requires_grad_();
  const at::Tensor y = ops::linear(at::ones({2048, 8}, at::device(device()).dtype(at::kHalf)), weight, bias);
  y.backward(at::ones(y.sizes(), y.options()).mul(64));
  EXPECT_EQ(weight.grad().max().item<float>(), 131072);
  EXPECT_EQ(bias.grad().max().item<float>(), 131072);
}

TEST_F(GpuProducts, LetCublasRoundNoPartOfASumTo16Bits) {
  at::Context& context = at::globalContext();
  context.setAllowBF16ReductionCuBLAS(true);
  context.setAllowFP16ReductionCuBLAS(true);
  runtime::claim_compute(config::Config("vit_tiny", {}), device(), /*cores=*/1);
  EXPECT_EQ(context.allowBF16ReductionCuBLAS(), at::CuBLASReductionOption::DisallowReducedPrecisionAllowSplitK);
  EXPECT_EQ(context.allowFP16ReductionCuBLAS(), at::CuBLASReductionOption::DisallowReducedPrecisionAllowSplitK);
}

TEST_F(GpuProducts, GiveEachMultiprocessorASlabOfALowRankGradient) {
  const std::int64_t multiprocessors = gpus().back().multiprocessors;
  for (const std::int64_t rows : {1024 * multiprocessors, (1024 * multiprocessors) + 5}) {
    const at::Tensor matrices = random_tensor({2, 24, 64}, 1).to(device()).requires_grad_();
    const at::Tensor y =
        ops::stacked_matmul(random_tensor({2, rows, 24}, 2).to(device(), precisions().back()), {matrices});
    std::int64_t most_members = 0;
    for (const ops::Tensors& operands : calls_in({"aten::bmm"}, [&] { y.sum().backward(); })) {
      EXPECT_LT(operands.front().size(2), rows);
      most_members = std::max(most_members, operands.front().size(0));
    }
    EXPECT_GT(most_members, multiprocessors) << rows;
  }
}

TEST_F(GpuProducts, PadBlocksOfALowRankWithoutChangingAnyDerivative) {
  const auto derivatives = [](c10::Device place, c10::ScalarType type) {
    const at::Tensor x = random_tensor({2, 5, 16}, 1).to(place, type).requires_grad_();
    const at::Tensor down = random_tensor({16, 3L * 7}, 2).to(place, type).requires_grad_();
    const at::Tensor up = random_tensor({3, 7, 16}, 3).to(place, type).requires_grad_();
    const at::Tensor h = ops::linear_in_blocks(x, down.t(), 3).unflatten(-1, {3, -1}).movedim(2, 0);
    EXPECT_EQ(h.size(-1), place.is_cpu() ? 7 : 8);
    const at::Tensor y = ops::stacked_matmul(h.cos(), {up}).sin().sum();
    const at::Tensor slope = torch::autograd::grad({y}, {x}, {}, /*retain_graph=*/true, /*create_graph=*/true).front();
    const ops::Tensors first = torch::autograd::grad({y}, {x, down, up}, {}, /*retain_graph=*/true);
    return ops::concatenate(first, torch::autograd::grad({slope.square().sum()}, {down, up}));
  };
  const ops::Tensors expected = derivatives(at::kCPU, at::kDouble), actual = derivatives(device(), at::kFloat);
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(is_near(actual[i], expected[i], kFp32Sums)) << i;
}

TEST_F(GpuProducts, OfThePresetsHaveAllRowsAtMultiplesOf16Bytes) {
  const auto expect_aligned = [](const at::Tensor& x, const std::string& preset) {
    const std::int64_t multiple = 16 / x.element_size();
    EXPECT_EQ(x.storage_offset() % multiple, 0) << preset << x.sizes();
    for (std::int64_t d = 0; d < x.dim(); ++d) {
      EXPECT_TRUE(x.size(d) == 1 || x.stride(d) == 1 || x.stride(d) % multiple == 0)
          << preset << x.sizes() << x.strides();
    }
  };
  for (const std::string preset : {"vit_tiny", "vrwkv4_tiny", "vrwkv6_tiny", "vrwkv7_tiny", "distill_laptop"}) {
    const ModelSettings settings =
        config::Config(preset, {"model.depth=2", "model.image_size=32", "model.patch_size=16"}).settings().model;
    const auto model = create_backbone(settings);
    model->to(device());
    const auto step = [&] {
      const at::Tensor tokens = [&] {
        const Autocast autocast({.device = device(), .precision = precisions().back()});
        return model->tokens({.images = random_tensor({2, 3, 32, 32}, 1).to(device())}, 1).at(0).patches;
      }();
      tokens.sum().backward();
    };
    // The parts of a joined product go to fused kernels, which copy rows that are not aligned. A ViT's batched
    // products are the stand-in's attention.
    Words products{"aten::mm", "aten::addmm", "aten::split_with_sizes"};
    if (settings.arch != "vit") products.emplace_back("aten::bmm");
    const std::vector<ops::Tensors> calls = calls_in(products, step);
    EXPECT_GT(calls.size(), 20U);
    for (const ops::Tensors& operands : calls) {
      for (const at::Tensor& x : operands) expect_aligned(x, preset);
    }
  }
}

}  // namespace
}  // namespace keel::test

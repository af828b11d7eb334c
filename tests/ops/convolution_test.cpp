// Both convolutions against LibTorch's.
#include "ops/linear/convolution.h"

#include <ATen/ops/conv2d.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/compute.h"
#include "ops/fused/layer_ops.h"
#include "support/tensors.h"

namespace keel::test::convolutions {
namespace {

using Convolve = std::function<at::Tensor(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias)>;

/// The result, then the gradients of x [2, 7, 6, 16], the weight and the bias.
ops::Tensors results_of(const Convolve& convolve, at::IntArrayRef weight_shape, c10::ScalarType type) {
  const ops::Tensors inputs = ops::map_tensors(
      {random_tensor({2, 7, 6, 16}, 1), random_tensor(weight_shape, 2), random_tensor({weight_shape[0]}, 3)},
      [&](const at::Tensor& x) { return x.to(type).requires_grad_(); });
  const at::Tensor y = convolve(inputs[0], inputs[1], inputs[2]);
  return ops::concatenate({y}, torch::autograd::grad({y}, inputs, {random_tensor(y.sizes(), 4).type_as(y)}));
}

void expect_libtorchs(const Convolve& convolve, at::IntArrayRef weight_shape, ops::Window window) {
  const Convolve reference = [&](const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
    return at::conv2d(x.movedim(3, 1), weight, bias, window.stride, window.padding, 1, 16 / weight_shape[1])
        .movedim(1, 3);
  };
  const ops::Tensors expected = results_of(reference, weight_shape, at::kDouble);
  // Sums of some hundred products in fp32, and a few roundings of 2^-9 in bf16.
  for (const auto& [precision, tolerance] : {std::pair{at::kFloat, 2e-6}, {at::kBFloat16, 1e-2}}) {
    const Convolve in_precision = [&, type = precision](const auto&... operands) {
      const Autocast autocast({.precision = type});
      return convolve(operands...);
    };
    const ops::Tensors actual = results_of(in_precision, weight_shape, at::kFloat);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(is_near(actual[i], expected[i], tolerance)) << window.size << ", " << precision << ", result " << i;
    }
  }
}

TEST(Convolution, IsLibTorchsForWindowsThatOverlapMeetOrLeaveARest) {
  for (const ops::Window window : {ops::Window{3, 2, 1}, {2, 2, 0}, {4, 4, 0}, {2, 1, 1}, {1, 1, 0}}) {
    const Convolve convolve = [&](const auto&... operands) { return ops::convolution(operands..., window); };
    expect_libtorchs(convolve, {5, 16, window.size, window.size}, window);
  }
}

TEST(Convolution, OfEachChannelOnItsOwnIsLibTorchs) {
  const Convolve convolve = [](const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
    return ops::depthwise_conv(x.flatten(1, 2), {7, 6}, weight, bias).view(x.sizes());
  };
  for (const std::int64_t side : {3, 5}) expect_libtorchs(convolve, {16, 1, side, side}, {side, 1, side / 2});
}

}  // namespace
}  // namespace keel::test::convolutions

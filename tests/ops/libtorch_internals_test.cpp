// The private parts of LibTorch that the operators use. A failure here names the file to mend for a new release.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <c10/util/ScopeExit.h>

#include "ops/linear/matrix_product.h"
#include "ops/recompute.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

std::string schema_of(const char* name) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, ""});
  return op ? c10::toString(op->schema()) : "absent";
}

TEST(LibTorchInternals, OneDnnIsReachedAsBefore) {
  SCOPED_TRACE("Mend src/ops/linear/matrix_product.cpp.");
  if (!at::hasMKLDNN()) GTEST_SKIP() << "this LibTorch has no oneDNN";
  EXPECT_EQ(schema_of("mkldnn::_linear_pointwise"),
            "mkldnn::_linear_pointwise(Tensor X, Tensor W, Tensor? B, str attr, Scalar?[] scalars, str? algorithm) -> "
            "Tensor Y");
  EXPECT_EQ(schema_of("mkldnn::_is_mkldnn_bf16_supported"), "mkldnn::_is_mkldnn_bf16_supported() -> bool _0");
  const at::Tensor a = random_tensor({2, 5, 7}, 1), b = random_tensor({2, 7, 3}, 2);  // stacks go to cpublas::brgemm
  EXPECT_TRUE(is_near(ops::matrix_product(a, b, {}, ops::Fp32Route::kOneDnn), a.bmm(b), 1e-6));
}

TEST(LibTorchInternals, TheEngineIsAskedAboutEachSavedTensor) {
  SCOPED_TRACE("Mend RerunEngine in src/ops/recompute.cpp.");
  int runs = 0;
  const auto layer = [&](const Tensors& in) {
    ++runs;
    return Tensors{in[0].sin()};
  };
  ops::run_layer(ops::Keep::kNothing, {random_tensor({2}, 1).requires_grad_()}, layer).front().sum().backward();
  EXPECT_EQ(runs, 2);
}

TEST(LibTorchInternals, AttentionTellsWhichKernelItWouldTake) {
  SCOPED_TRACE("Mend attention_backend in src/ops/attention.cpp.");
  const at::Tensor x = random_tensor({1, 1, 4, 32}, 1);
  const auto restore = c10::make_scope_exit(
      [was = at::globalContext().userEnabledFlashSDP()] { at::globalContext().setSDPUseFlash(was); });
  for (const bool has_flash : {true, false}) {
    at::globalContext().setSDPUseFlash(has_flash);
    EXPECT_EQ(static_cast<at::SDPBackend>(at::_fused_sdp_choice(x, x, x)),
              has_flash ? at::SDPBackend::flash_attention : at::SDPBackend::math);
  }
}

}  // namespace
}  // namespace keel::test

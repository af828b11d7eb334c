// An operator that a program registers, on a GPU.
#include "gpu/fixtures.h"
#include "ops/kernel_check.h"
#include "support/messages.h"
#include "support/own_operator.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using GpuOwnOperator = OnGpu<>;

TEST_F(GpuOwnOperator, FailsTheCheckWithAWrongKernelAndThenRunsItsReference) {
  Operator op = selective_operator("scan_on_gpu");
  op.gpu_kernels = {kernel_with_a_wrong_gradient()};
  register_operator(op);
  const ops::Registration& entry = ops::find_operator(op.name);
  const Kernel* kernel = entry.kernel_in_use(device(), at::kFloat);
  ASSERT_NE(kernel, nullptr);
  EXPECT_THAT(entry.check({&entry, kernel, device(), at::kFloat, 4}, [] {}).problem, says("the gradient of a"));

  entry.choose(device(), ops::Choice());
  const ops::Example example(op, {2, 3, 2, 4}), moved = example.to(device(), at::kFloat);
  moved.inputs[1].requires_grad_();
  run_operator(op.name, moved.inputs).backward(moved.grad_output);
  EXPECT_TRUE(is_near(moved.inputs[1].grad(), example.run(op.reference).at(2), 1e-5));
  entry.choose(device(), std::nullopt);
}

}  // namespace
}  // namespace keel::test

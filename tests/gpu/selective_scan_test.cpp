// The selective scan on a GPU.
#include <torch/csrc/autograd/autograd.h>

#include "gpu/fixtures.h"
#include "ops/kernel_check.h"
#include "support/files.h"
#include "support/selective_cases.h"
#include "support/tensors.h"

namespace keel::test {
namespace selective_on_gpu {

class GpuSelectiveScan : public OnGpu<> {
 protected:
  /// y and the gradients, on the CPU.
  static Tensors both_passes(const Tensors& inputs, const at::Tensor& grad_y, Grid grid) {
    const Tensors leaves =
        ops::map_tensors(inputs, [](const at::Tensor& x) { return x.to(device()).detach().requires_grad_(); });
    const at::Tensor y = run_operator("selective_scan", leaves, ScanOrder::kRows, grid);
    const Tensors results = ops::concatenate({y.detach()}, torch::autograd::grad({y}, leaves, {grad_y.to(device())}));
    return ops::map_tensors(results, [](const at::Tensor& x) { return x.cpu(); });
  }

  /// Only the gradients of u and x are rounded to the type.
  void expect_the_reference(c10::ScalarType type, std::int64_t state_size) const {
    const Grid grid{5, 7};
    const ops::Example example =
        ops::Example(entry.op, {2, grid.tokens(), 37, state_size}, ScanOrder::kRows, grid).to(at::kCPU, type);
    const Tensors expected = example.to(at::kCPU, at::kDouble).run(entry.op.reference);
    const Tensors actual = both_passes(example.inputs, example.grad_output, grid);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const c10::ScalarType its_type = i == 1 || i == 2 ? type : at::kFloat;
      EXPECT_EQ(actual.at(i).scalar_type(), its_type) << i;
      EXPECT_TRUE(is_near(actual.at(i), expected[i], its_type == at::kFloat ? 1e-5 : (type == at::kHalf ? 5e-4 : 4e-3)))
          << "result " << i << " in " << type << " at N = " << state_size;
    }
  }

  const ops::Registration& entry = ops::find_operator("selective_scan");
};

TEST_F(GpuSelectiveScan, MatchesTheOriginalOperator) {
  const fs::path file = reference_file("golden/selective_scan.safetensors");
  KEEL_SKIP_WITHOUT(file);
  expect_original_selective_scan(file, both_passes);
}

TEST_F(GpuSelectiveScan, MatchesTheReferenceInEveryTypeWithItsOutputInFp32) {
  for (const c10::ScalarType type : precisions()) {
    ASSERT_NE(entry.kernel_in_use(device(), type), nullptr);
    for (const std::int64_t state_size : entry.op.state_sizes) expect_the_reference(type, state_size);
  }
}

TEST_F(GpuSelectiveScan, KeepsItsOutputInFp32WhenItFallsBackToTheCpu) {
  entry.choose(device(), ops::Choice());
  expect_the_reference(at::kHalf, 1);
  entry.choose(device(), std::nullopt);
}

}  // namespace selective_on_gpu
}  // namespace keel::test

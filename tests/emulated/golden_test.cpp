// The CUDA kernels against the original operators.
#include "emulated/each_kernel.h"
#include "support/files.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using EmulatedOriginal = EachKernel;

TEST_P(EmulatedOriginal, MatchesTheOriginalOperator) {
  const fs::path file = reference_file("golden/" + std::string(kernel.op) + ".safetensors");
  KEEL_SKIP_WITHOUT(file);
  const NamedTensors all = read_tensors(file);
  const int cases = kernel.op == "wkv4" ? 4 : (kernel.op == "wkv6" ? 8 : 7);  // WKV7's last breaks its contract for w
  for (int number = 0; number < cases; ++number) {
    const NamedTensors tensors = under_prefix(all, "case" + std::to_string(number) + ".");
    const at::Tensor& y = tensors.at("y");
    card::Operands example{
        .scan = &scan,
        .shape = {y.size(0), y.size(1), y.size(2), y.dim() > 3 ? y.size(3) : 1, kernel.elements.front()}};
    for (const auto& [name, tensor] : tensors) {
      example.inputs[name].assign(tensor.data_ptr<float>(), tensor.data_ptr<float>() + tensor.numel());
    }
    EXPECT_TRUE(gives(example, example.inputs)) << ", case " << number;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedOriginal, testing::ValuesIn(EachKernel::names("wkv")), EachKernel::name_of);

}  // namespace
}  // namespace keel::test

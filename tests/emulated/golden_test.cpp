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
  const int cases = kernel.op == "wkv6" ? 8 : 7;  // the last has w up to 4, which is outside WKV7's contract
  for (int number = 0; number < cases; ++number) {
    const NamedTensors tensors = under_prefix(all, "case" + std::to_string(number) + ".");
    const at::Tensor& r = tensors.at("r");
    card::Operands example{.version = card::wkv_version(kernel),
                           .shape = shape(r.size(0), r.size(1), r.size(2), r.size(3))};
    for (const auto& [name, tensor] : tensors) {
      example.inputs[name].assign(tensor.data_ptr<float>(), tensor.data_ptr<float>() + tensor.numel());
    }
    EXPECT_TRUE(gives(example, example.inputs)) << ", case " << number;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernel, EmulatedOriginal, testing::ValuesIn(EachKernel::names()), EachKernel::name_of);

}  // namespace
}  // namespace keel::test

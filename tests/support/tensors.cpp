#include "support/tensors.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include "io/keel_file.h"

namespace keel::test {

at::Tensor random_tensor(at::IntArrayRef shape, std::uint64_t seed, double low, double high) {
  return at::empty(shape).uniform_(low, high, at::detail::createCPUGenerator(seed)).to(at::kBFloat16).to(at::kFloat);
}

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  const at::Tensor exact = expected.detach().cpu().to(at::kDouble);
  const auto scale = exact.abs().max().item<double>();
  return actual.detach().cpu().to(at::kDouble).sub(exact).abs().max().item<double>() / (scale > 0 ? scale : 1);
}

testing::AssertionResult is_near(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  if (!actual.defined()) return testing::AssertionFailure() << "the tensor is undefined";
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << "the shape is " << c10::str(actual.sizes(), ", not ", expected.sizes());
  }
  const double error = relative_error(actual, expected);
  return testing::AssertionResult(error <= tolerance)
         << "the error is " << error << ", and the tolerance " << tolerance;
}

testing::AssertionResult same_bits(const NamedTensors& actual, const NamedTensors& expected) {
  if (actual.size() != expected.size() || expected.empty()) {
    return testing::AssertionFailure() << actual.size() << " tensors against " << expected.size();
  }
  for (const auto& [name, tensor] : expected) {
    if (!actual.contains(name)) return testing::AssertionFailure() << name << " is missing";
    const at::Tensor a = actual.at(name).detach().cpu().contiguous();
    const at::Tensor b = tensor.detach().cpu().contiguous();
    if (a.sizes() != b.sizes() || a.scalar_type() != b.scalar_type() || io::bytes_of(a) != io::bytes_of(b)) {
      return testing::AssertionFailure() << name << " differs";
    }
  }
  return testing::AssertionSuccess();
}

NamedTensors read_tensors(const std::filesystem::path& file) { return io::KeelFile(file).read(); }

NamedTensors under_prefix(const NamedTensors& tensors, std::string_view prefix) {
  NamedTensors found;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), tensor);
  }
  return found;
}

}  // namespace keel::test

#include "support/wkv_cases.h"

#include "keel/operator.h"
#include "keel/wkv.h"

namespace keel::test {

WkvCase WkvCase::random(int version, at::IntArrayRef shape, double low_w, double high_w) {
  const auto rounded = [](const at::Tensor& x) { return x.to(at::kBFloat16).to(at::kFloat); };
  NamedTensors inputs{{"r", random_tensor(shape, 1)},
                      {"k", random_tensor(shape, 2)},
                      {"v", random_tensor(shape, 3)},
                      {"w", random_tensor(shape, 4, low_w, high_w)},
                      {"grad_y", random_tensor(shape, 5)}};
  if (version == 4) {
    inputs.erase("r");
    for (auto& [name, tensor] : inputs) tensor = tensor.flatten(2);
    inputs["w"] = rounded(random_tensor({shape[2] * shape[3]}, 4, -5, 8).div(shape[1]));
    inputs["u"] = random_tensor({shape[2] * shape[3]}, 6);
  } else if (version == 6) {
    inputs["u"] = random_tensor(shape.slice(2), 6);
  } else {
    const at::Tensor direction = random_tensor(shape, 7);
    const at::Tensor kappa = direction.div(direction.norm(2, -1, /*keepdim=*/true));
    inputs["a"] = rounded(kappa.neg());
    inputs["b"] = rounded(kappa.mul(random_tensor(shape, 8, 0, 1)));
  }
  return {.version = version, .inputs = inputs};
}

NamedTensors WkvCase::run(at::ScalarType type, ScanOrder order, Grid grid) const {
  std::vector<at::Tensor> x;
  for (const char letter : letters()) x.push_back(inputs.at({letter}).to(type).detach().requires_grad_());
  const at::Tensor y = [&] {
    if (version == 7) return wkv7(x[0], x[1], x[2], x[3], x[4], x[5], order, grid);
    if (version == 6) return wkv6(x[0], x[1], x[2], x[3], x[4], order, grid);
    return order == ScanOrder::kRows ? wkv4(x[2], x[3], x[0], x[1]) : run_operator("wkv4", x, order, grid);
  }();
  y.backward(inputs.at("grad_y").to(type));
  NamedTensors results{{"y", y.detach()}};
  for (std::size_t i = 0; i < x.size(); ++i) results[std::string("grad_") + letters()[i]] = x[i].grad();
  return results;
}

void expect_the_same_bits_in_any_layout(const WkvCase& plain) {
  WkvCase strided = plain;
  WkvCase misaligned = plain;
  for (const auto& [name, tensor] : plain.inputs) {
    strided.inputs[name] = tensor.transpose(0, -1).contiguous().transpose(0, -1);
    misaligned.inputs[name] = tensor.new_empty({tensor.numel() + 1}).slice(0, 1).view_as(tensor).copy_(tensor);
  }
  EXPECT_TRUE(same_bits(strided.run(at::kFloat), plain.run(at::kFloat)));
  EXPECT_TRUE(same_bits(misaligned.run(at::kFloat), plain.run(at::kFloat)));
}

testing::AssertionResult all_near(const NamedTensors& actual, const NamedTensors& expected, double tolerance) {
  for (const auto& [name, tensor] : actual) {
    if (auto near = is_near(tensor, expected.at(name), tolerance); !near) return near << ", in " << name;
  }
  return testing::AssertionResult(!actual.empty());
}

}  // namespace keel::test

// An optimiser is one file. This one adds Lion (Chen and others, 2023), which Keel does not have.
#include <ATen/ops/tensor.h>

#include <limits>

#include "config/keys.h"
#include "optim/optimizer.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

void lion_step(const OptimizerSettings& settings, const ops::ParameterStep& step) {
  const at::Tensor direction = step.first.lerp(step.gradient, 1 - settings.betas[0]).sign();
  step.value.mul_(1 - (step.rate * step.weight_decay)).sub_(direction, step.rate);
  step.first.lerp_(step.gradient, 1 - settings.betas[1]);
}

const bool kLionIsRegistered = optim::register_algorithm({
    .name = "lion",
    .keys = {"optimizer.betas"},
    .state_names = [](const OptimizerSettings&) { return std::vector<std::string>{"exp_avg"}; },
    .step = lion_step,
});

TEST(OwnOptimizer, GetsClippingLossScalingSkippingTheEmaAndItsStateSaved) {
  const at::Tensor weight = at::tensor({1.0F, -2.0F}).requires_grad_();
  const optim::Ema ema({{"w", weight}}, 0.99);
  optim::Optimizer lion({{.name = "w", .value = weight, .is_weight_matrix = true, .rate_scale = 0.5}},
                        {.name = "lion", .weight_decay = 2, .clip_norm = 1, .betas = {0.9, 0.75}});
  const auto update = [&](float first, float second) {
    weight.mutable_grad() = at::tensor({first, second});
    return lion.update(0.2, /*loss_scale=*/at::tensor(10.0F).squeeze(), &ema);
  };
  // The gradient is (3, -4), and (0.6, -0.8) once clipped. The weight shrinks by a fifth, and moves by 0.1.
  const auto expect_one_step = [&] {
    EXPECT_TRUE(is_near(weight, at::tensor({0.7F, -1.5F}), 1e-6));
    EXPECT_TRUE(is_near(lion.state().at("exp_avg.w"), at::tensor({0.15F, -0.2F}), 1e-6));
    EXPECT_TRUE(is_near(ema.averages().at("w"), at::tensor({0.73F, -1.55F}), 1e-6));
    EXPECT_EQ(lion.state().at("step").item<float>(), 1);
  };
  EXPECT_FLOAT_EQ(update(30, -40).grad_norm.item<float>(), 5);
  expect_one_step();
  EXPECT_EQ(update(1, std::numeric_limits<float>::infinity()).skipped.item<float>(), 1);
  expect_one_step();
}

TEST(OwnOptimizer, LacksOnlyItsLineAmongTheChoicesWhichTheBuiltInOnesHave) {
  ASSERT_TRUE(kLionIsRegistered);
  for (const auto& [name, algorithm] : optim::algorithms()) {
    EXPECT_EQ(config::find_key("optimizer.name")->expected.find(name) != std::string::npos, name != "lion") << name;
    for (const std::string& key : algorithm.keys) EXPECT_NE(config::find_key(key), nullptr) << key;
  }
}

}  // namespace
}  // namespace keel::test

// The stand-in itself: what the other tests rely on it to notice.
#include <ATen/ops/cat.h>

#include "core/compute.h"
#include "core/device.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/stand_in/stand_in.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

const c10::Device kFirst(stand_in::kType, 0), kSecond(stand_in::kType, 1);

TEST(Device, RefusesToMixTensorsOfTwoPlaces) {
  const at::Tensor host = random_tensor({2, 2}, 1);
  const at::Tensor x = host.to(kSecond);
  for (const at::Tensor& other : {host, host.to(kFirst)}) {
    EXPECT_THAT(error_of<c10::Error>([&] { std::ignore = x.add(other); }), says("same device"));
    EXPECT_THAT(error_of<c10::Error>([&] { std::ignore = x.mm(other); }), says("same device"));
    EXPECT_THAT(error_of<c10::Error>([&] { std::ignore = at::cat({x, other}); }), says("same device"));
  }
  EXPECT_TRUE(is_near(x.mul(host.sum()), host.mul(host.sum()), 0));
}

TEST(Device, CountsWhatWouldWaitOnACard) {
  const auto waits_in = [](const auto& work) {
    const int before = stand_in::counts.waits;
    std::ignore = work();
    return stand_in::counts.waits - before;
  };
  const at::Tensor host = random_tensor({2, 2}, 1);
  const at::Tensor x = host.to(kSecond);
  EXPECT_EQ(waits_in([&] { return x.sum().item<float>(); }), 1);
  EXPECT_EQ(waits_in([&] { return x.cpu(); }), 1);
  EXPECT_EQ(waits_in([&] { return x.nonzero(); }), 1);
  EXPECT_EQ(waits_in([&] { return host.to(kSecond, at::kFloat, /*non_blocking=*/true); }), 1);
  EXPECT_EQ(waits_in([&] { return send(host, kSecond).mm(x).sum(); }), 0);
}

TEST(Backbones, NeverWaitForTheDeviceWhenTheyMaskPatches) {
  const Backbone::Input input{.images = random_tensor({2, 3, 8, 12}, 1).to(kSecond),
                              .seeds = random_tensor({2}, 1, 0, 99).to(at::kLong),
                              .masks = random_tensor({2, 6}, 2).gt(0).to(kSecond),
                              .mask_token = random_tensor({1, 64}, 3).to(kSecond).requires_grad_()};
  std::vector<std::string> names = kVariants;
  names.emplace_back("vmamba");
  for (const std::string& name : names) {
    const auto model = create_backbone(variant_settings(name));
    model->to(kSecond);
    const int before = stand_in::counts.waits;
    const auto [summary, patches] = [&] {
      const Autocast autocast({.device = kSecond, .precision = at::kBFloat16});
      return model->tokens(input, 1).at(0);
    }();
    summary.sum().add(patches.sum()).backward();
    EXPECT_EQ(stand_in::counts.waits.load(), before) << name;
  }
}

TEST(Device, FollowsCudasAutocast) {
  const at::Tensor x = random_tensor({2, 2}, 1).to(kSecond);
  const Autocast autocast({.device = kSecond, .precision = at::kHalf});
  const at::Tensor product = x.mm(x);
  EXPECT_EQ(product.scalar_type(), at::kHalf);
  EXPECT_EQ(product.exp().scalar_type(), at::kFloat);
  EXPECT_EQ(product.sum().scalar_type(), at::kFloat);
}

}  // namespace
}  // namespace keel::test

#include "ops/recompute.h"

#include <thread>

#include "core/compute.h"
#include "keel/error.h"
#include "ops/linear/products.h"
#include "ops/linear/weight_casts.h"
#include "support/messages.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

/// sin(x W^T)^2, which notes what it does.
struct Watched {
  at::Tensor operator()(ops::Keep keep) {
    const auto layer = [this](const ops::Tensors& in) {
      ++runs;
      ops::costly([&] {
        ++costly_runs;
        return ops::Tensors{in[0].detach().cos()};
      });
      const at::Tensor inner = ops::linear(in[0], weight).sin();
      inner_memory = inner.storage().getWeakStorageImpl();
      return ops::Tensors{inner.square()};
    };
    return ops::run_layer(keep, {x}, layer).front().sum();
  }

  at::Tensor x = random_tensor({3, 8}, 1).requires_grad_(), weight = random_tensor({4, 8}, 2).requires_grad_();
  int runs = 0, costly_runs = 0;
  c10::weak_intrusive_ptr<c10::StorageImpl> inner_memory{c10::intrusive_ptr<c10::StorageImpl>()};
};

TEST(Recompute, KeepsWhatItIsToldToAndChangesNoBit) {
  for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
    NamedTensors expected;
    for (const auto& [keep, runs, costly_runs] :
         {std::tuple{ops::Keep::kEverything, 1, 1}, {ops::Keep::kCostlyResults, 2, 1}, {ops::Keep::kNothing, 2, 2}}) {
      Watched layer;
      const at::Tensor loss = [&, &kept = keep] {
        const Autocast autocast({.precision = precision});
        return layer(kept);
      }();
      EXPECT_EQ(layer.inner_memory.expired(), keep != ops::Keep::kEverything);
      loss.backward();
      EXPECT_TRUE(layer.inner_memory.expired());
      EXPECT_EQ(std::tie(layer.runs, layer.costly_runs), std::tie(runs, costly_runs));
      const NamedTensors grads{{"x", layer.x.grad()}, {"weight", layer.weight.grad()}};
      if (expected.empty()) expected = grads;
      EXPECT_TRUE(same_bits(grads, expected));
    }
  }
}

TEST(Recompute, ServesASecondBackwardPassThroughARetainedGraph) {
  Watched layer;
  const at::Tensor loss = layer(ops::Keep::kCostlyResults);
  loss.backward({}, /*retain_graph=*/true);
  const at::Tensor once = layer.weight.grad().clone();
  loss.backward();
  EXPECT_TRUE(is_near(layer.weight.grad(), once.mul(2), 0));
}

// On a GPU, backward has a thread of its own.
TEST(Recompute, ReusesTheCastsOfTheFirstRunInAnotherThread) {
  const at::Tensor weight = random_tensor({4, 4}, 1);
  const ops::WeightCasts kept;
  Tensors casts;
  const auto layer = [&](const Tensors& in) {
    casts.push_back(ops::cast_weights({weight}, at::kBFloat16));
    return Tensors{in[0].sin()};
  };
  const at::Tensor y = ops::run_layer(ops::Keep::kNothing, {random_tensor({}, 2).requires_grad_()}, layer).front();
  std::thread([&] {
    y.backward();
    casts.push_back(ops::cast_weights({weight}, at::kBFloat16));
  }).join();
  ASSERT_EQ(casts.size(), 3U);
  EXPECT_TRUE(casts[1].is_same(casts[0]));
  EXPECT_FALSE(casts[2].is_same(casts[0]));
}

TEST(Recompute, FreesALayerWhoseBackwardPassNeverComes) {
  Watched layer;
  const auto users = layer.x.use_count();
  layer(ops::Keep::kCostlyResults);
  EXPECT_EQ(layer.x.use_count(), users);
}

TEST(Recompute, RefusesAWeightThatHasChangedSinceTheForwardPass) {
  Watched layer;
  const at::Tensor loss = layer(ops::Keep::kCostlyResults);
  layer.weight.detach().mul_(2);
  EXPECT_THAT(error_of<Error>([&] { loss.backward(); }), says("changed in place"));
}

}  // namespace
}  // namespace keel::test

// If one of these fails after an update of LibTorch, see src/dist/torch_internals.h and src/dist/gloo_declarations.
#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "dist/backends.h"
#include "dist/reducer.h"

namespace keel::test {
namespace {

class TorchInternals : public testing::Test {
 protected:
  static std::shared_ptr<dist::Backends> gloo_for_one_rank() {
    const dist::BackendPointer gloo = dist::connect_gloo({.store = c10::make_intrusive<c10d::HashStore>(),
                                                          .world_size = 1,
                                                          .address = dist::kLoopback,
                                                          .on_one_machine = true});
    return std::make_shared<dist::Backends>(dist::Backends{gloo, gloo});
  }

  const dist::Group group{
      {}, {dist::RankPlacement()}, c10::kCPU, gloo_for_one_rank(), std::make_shared<dist::Activity>()};
  const at::Tensor used = at::ones({3}).requires_grad_(), unused = at::ones({2}).requires_grad_();
};

TEST_F(TorchInternals, GlooWorksThroughKeelsDeclarationsOfItsTypes) {
  const at::Tensor values = at::arange(4.0);
  group.all_reduce(values);
  EXPECT_TRUE(values.equal(at::arange(4.0)));
  EXPECT_EQ(group.backend_name(), "Gloo");
}

TEST_F(TorchInternals, TheReducerKeepsItsBucketsAndCountsAnUnusedParameterAsZero) {
  dist::Reducer reducer(group, {used, unused}, at::kFloat);
  reducer.backward(2 * used.sum());
  const void* bucket = used.grad().data_ptr();
  for (int pass = 0; pass < 2; ++pass) reducer.backward(2 * used.sum());
  EXPECT_EQ(used.grad().data_ptr(), bucket);
  EXPECT_TRUE(used.grad().is_alias_of(unused.grad()));
  EXPECT_TRUE(used.grad().equal(at::full({3}, 6.0F)));
  EXPECT_TRUE(unused.grad().equal(at::zeros({2})));
}

TEST_F(TorchInternals, TheReducerStartsAgainAfterABackwardPassThatHasThrown) {
  dist::Reducer reducer(group, {used, unused}, at::kFloat);
  const at::Tensor failing = 2 * used;
  failing.register_hook([](const at::Tensor& /*gradient*/) { throw std::bad_alloc(); });
  EXPECT_THROW(reducer.backward(failing.sum()), std::bad_alloc);
  ASSERT_TRUE(reducer.abandon());
  reducer.backward(5 * used.sum());
  EXPECT_TRUE(used.grad().equal(at::full({3}, 5.0F)));
}

}  // namespace
}  // namespace keel::test

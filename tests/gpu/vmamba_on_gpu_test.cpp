// Both families of VMamba on a GPU.
#include <ATen/Context.h>
#include <ATen/ops/arange.h>

#include "config/config.h"
#include "core/compute.h"
#include "gpu/fixtures.h"
#include "models/registry.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class GpuVmamba : public OnGpu<testing::TestWithParam<std::string>> {
 protected:
  GpuVmamba() { at::globalContext().setAllowTF32CuBLAS(false); }
};

TEST_P(GpuVmamba, GivesTheOriginalsLogitsLossAndGradients) { expect_the_original(GetParam(), device()); }

TEST_P(GpuVmamba, GivesTheCpusTokensAndGradientsUnderMasksAndDropPathInEachPrecision) {
  const config::Config config(GetParam() + "_tiny", {"model.width=32", "model.depths=1,1", "model.drop_path=0.5"});
  const auto results_on = [&](const Compute& compute) {
    const auto model = scrambled_model(config.settings().model);
    model->to(compute.device);
    const Backbone::Input input{.images = random_tensor({3, 3, 9, 12}, 1).to(compute.device),
                                .seeds = at::arange(3),
                                .masks = random_tensor({3, 9}, 2).gt(0.5).to(compute.device),
                                .mask_token = random_tensor({1, 32}, 3).to(compute.device)};
    const at::Tensor patches = [&] {
      const Autocast autocast(compute);
      return model->tokens(input, 1).at(0).patches;
    }();
    patches.sin().sum().backward();
    return std::pair(patches, models::parameters_of(*model).at("patch_embed.0.weight").grad());
  };
  const auto [patches, gradient] = results_on({});
  for (const c10::ScalarType precision : precisions()) {
    const double last_places = precision == at::kHalf ? 1e-2 : 8e-2;  // ten of the type's
    const double tolerance = precision == at::kFloat ? 1e-4 : last_places;
    const auto actual = results_on({.device = device(), .precision = precision});
    EXPECT_TRUE(is_near(actual.first, patches, tolerance)) << precision;
    EXPECT_TRUE(is_near(actual.second, gradient, tolerance)) << precision;
  }
}

INSTANTIATE_TEST_SUITE_P(Family, GpuVmamba, testing::Values("vmamba", "vmamba_vanilla"), name_of);

}  // namespace
}  // namespace keel::test

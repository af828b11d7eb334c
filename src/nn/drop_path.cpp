#include "nn/drop_path.h"

#include <ATen/ops/empty.h>

#include "core/device.h"
#include "core/random.h"
#include "nn/init.h"

namespace keel::nn {

DropPath::DropPath(const at::Tensor& seeds, double rate, std::int64_t depth, at::Device device) {
  if (!seeds.defined() || rate == 0) return;
  const at::Tensor scales = at::empty({depth, 2, seeds.size(0)}, at::kFloat);
  auto scale = scales.accessor<float, 3>();
  const auto seed = seeds.accessor<std::int64_t, 1>();
  for (std::int64_t image = 0; image < seeds.size(0); ++image) {
    Random random(Purpose::kDropPath, seed[image]);
    for (std::int64_t layer = 0; layer < depth; ++layer) {
      const double chance = rate * init::depth_fraction(layer, depth);
      for (const int branch : {0, 1}) {
        scale[layer][branch][image] = random.chance(chance) ? 0.0F : static_cast<float>(1 / (1 - chance));
      }
    }
  }
  scales_ = send(scales, device);
}

at::Tensor DropPath::scales(std::int64_t layer, Branch which) const {
  return scales_.defined() && layer > 0 ? scales_[layer][static_cast<std::int64_t>(which)] : at::Tensor();
}

}  // namespace keel::nn

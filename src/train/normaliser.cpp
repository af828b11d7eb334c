#include "train/normaliser.h"

#include <ATen/ops/tensor.h>

namespace keel::train {
namespace {

at::Tensor per_channel(const std::array<double, 3>& values, c10::Device device) {
  return at::tensor(at::ArrayRef<double>(values), at::kDouble).mul(255).to(device, at::kFloat).view({3, 1, 1});
}

}  // namespace

Normaliser::Normaliser(const DataSettings& data, c10::Device device)
    : copy_stream_(device), mean_(per_channel(data.mean, device)), deviation_(per_channel(data.std, device)) {}

Batch Normaliser::operator()(const data::LoadedBatch& loaded, std::int64_t update_size) const {
  const at::Tensor pixels = copy_stream_.send(loaded.pixels).permute({0, 3, 1, 2});
  const at::Tensor images = pixels.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  return {.images = images.sub_(mean_).div_(deviation_),
          .labels = send(loaded.labels, mean_.device()),
          .seeds = loaded.seeds,
          .update_size = update_size};
}

}  // namespace keel::train

#include "data/transforms/device_transform.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

namespace keel::data {

DeviceTransform::DeviceTransform(const DataSettings& data, c10::Device device) : copy_stream_(device) {
  for (std::int64_t c = 0; c < kChannels; ++c) {
    normalisation_.mean.at(c) = static_cast<float>(255 * data.mean.at(c));
    normalisation_.deviation.at(c) = static_cast<float>(255 * data.std.at(c));
  }
  mean_ = at::tensor(at::ArrayRef<float>(normalisation_.mean)).to(device).view({kChannels, 1, 1});
  deviation_ = at::tensor(at::ArrayRef<float>(normalisation_.deviation)).to(device).view({kChannels, 1, 1});
}

at::Tensor DeviceTransform::on_gpu(const LoadedBatch& batch) const {
  const at::Tensor pixels = copy_stream_.send(batch.pixels).permute({0, 3, 1, 2});
  at::Tensor images = pixels.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  erase_batch(images.sub_(mean_).div_(deviation_), batch.erasures, copy_stream_);
  return batch.partners.empty() ? images : mix_batch(images, batch.partners);
}

at::Tensor DeviceTransform::on_cpu(const LoadedBatch& batch) const {
  const std::int64_t height = batch.pixels.size(1), width = batch.pixels.size(2), plane = height * width;
  at::Tensor images = at::empty({batch.size(), kChannels, height, width}, at::kFloat);
  auto* const first = images.mutable_data_ptr<float>();
  const auto* const pixels = batch.pixels.const_data_ptr<std::uint8_t>();
  const auto write_unmixed = [&](std::int64_t row, std::int64_t y, float* line, std::int64_t stride) {
    normalise_row(pixels + (((row * height) + y) * width * kChannels), width, normalisation_, line, stride);
    if (!batch.erasures.empty()) erase_line(batch.erasures[row], y, line, stride);
  };
  at::parallel_for(0, batch.size(), 1, [&](std::int64_t begin, std::int64_t end) {
    std::vector<float> partners_line(kChannels * width);
    for (std::int64_t row = begin; row < end; ++row) {
      for (std::int64_t y = 0; y < height; ++y) {
        float* const line = first + (row * kChannels * plane) + (y * width);
        write_unmixed(row, y, line, plane);
        if (batch.partners.empty() || !batch.partners[row].mix.changes_line(y)) continue;
        write_unmixed(batch.partners[row].row, y, partners_line.data(), width);
        mix_line(batch.partners[row].mix, partners_line.data(), width, line, plane);
      }
    }
  });
  return images;
}

}  // namespace keel::data

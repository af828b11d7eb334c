#include "data/transforms/device_transform.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace keel::data {
namespace {

std::array<float, 3> in_levels(const std::array<double, 3>& values) {
  std::array<float, 3> levels{};
  std::ranges::transform(values, levels.begin(), [](double value) { return static_cast<float>(255 * value); });
  return levels;
}

at::Tensor per_channel(const std::array<float, 3>& values, c10::Device device) {
  return at::tensor(at::ArrayRef<float>(values)).to(device).view({kChannels, 1, 1});
}

bool covers_line(const Box& box, std::int64_t y) { return y >= box.top && y < box.top + box.size.height; }

/// Finishes images line by line, so that each value goes to memory once.
class LineFinisher {
 public:
  LineFinisher(const LoadedBatch& batch, const Normalisation& normalisation)
      : batch_(batch),
        normalisation_(normalisation),
        pixels_(batch.pixels.const_data_ptr<std::uint8_t>()),
        height_(batch.pixels.size(1)),
        width_(batch.pixels.size(2)),
        partners_line_(kChannels * width_) {}

  void finish(std::int64_t row, float* image) {
    for (std::int64_t y = 0; y < height_; ++y) {
      unmixed_line(row, y, image + (y * width_), height_ * width_);
      if (!batch_.partners.empty()) mix_line(batch_.partners[row], y, image + (y * width_));
    }
  }

 private:
  void unmixed_line(std::int64_t row, std::int64_t y, float* out, std::int64_t plane) const {
    normalise_row(pixels_ + (((row * height_) + y) * width_ * kChannels), width_, normalisation_, out, plane);
    if (batch_.erasures.empty()) return;
    for (const auto& [box, values] : batch_.erasures[row]) {
      for (std::int64_t c = 0; covers_line(box, y) && c < kChannels; ++c) {
        std::copy_n(values.data() + (((c * box.size.height) + y - box.top) * box.size.width), box.size.width,
                    out + (c * plane) + box.left);
      }
    }
  }

  void mix_line(const Partner& partner, std::int64_t y, float* out) {
    const std::optional<Box>& box = partner.mix.box;
    if (partner.mix.partner_share == 0 || (box && !covers_line(*box, y))) return;
    unmixed_line(partner.row, y, partners_line_.data(), width_);
    for (std::int64_t c = 0; c < kChannels; ++c) {
      float* own = out + (c * height_ * width_);
      const float* other = partners_line_.data() + (c * width_);
      if (box) {
        std::copy_n(other + box->left, box->size.width, own + box->left);
      } else {
        blend_row(own, other, width_, static_cast<float>(partner.mix.partner_share));
      }
    }
  }

  const LoadedBatch& batch_;
  const Normalisation& normalisation_;
  const std::uint8_t* pixels_;
  std::int64_t height_;
  std::int64_t width_;
  std::vector<float> partners_line_;
};

}  // namespace

DeviceTransform::DeviceTransform(const DataSettings& data, c10::Device device)
    : copy_stream_(device),
      normalisation_{.mean = in_levels(data.mean), .deviation = in_levels(data.std)},
      mean_(per_channel(normalisation_.mean, device)),
      deviation_(per_channel(normalisation_.deviation, device)) {}

at::Tensor DeviceTransform::in_one_pass(const LoadedBatch& batch) const {
  at::Tensor images = at::empty({batch.size(), kChannels, batch.pixels.size(1), batch.pixels.size(2)}, at::kFloat);
  auto* const first = images.mutable_data_ptr<float>();
  at::parallel_for(0, batch.size(), 1, [&](std::int64_t begin, std::int64_t end) {
    LineFinisher lines(batch, normalisation_);
    for (std::int64_t row = begin; row < end; ++row) lines.finish(row, first + (row * images.stride(0)));
  });
  return images;
}

at::Tensor DeviceTransform::composed(const LoadedBatch& batch) const {
  const at::Tensor pixels = copy_stream_.send(batch.pixels).permute({0, 3, 1, 2});
  at::Tensor images = pixels.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  erase(batch, images.sub_(mean_).div_(deviation_));
  return batch.partners.empty() ? images : mix(batch, images);
}

// All values travel in one copy.
void DeviceTransform::erase(const LoadedBatch& batch, const at::Tensor& images) const {
  std::int64_t count = 0;
  for (const std::vector<Erasure>& of_row : batch.erasures) {
    for (const Erasure& erasure : of_row) count += std::ssize(erasure.values);
  }
  if (count == 0) return;
  const at::Tensor host = at::empty({count}, at::dtype(at::kFloat).pinned_memory(!device().is_cpu()));
  auto* next = host.mutable_data_ptr<float>();
  for (const std::vector<Erasure>& of_row : batch.erasures) {
    for (const Erasure& erasure : of_row) next = std::ranges::copy(erasure.values, next).out;
  }
  const at::Tensor sent = copy_stream_.send(host);
  std::int64_t offset = 0;
  for (std::int64_t row = 0; row < std::ssize(batch.erasures); ++row) {
    for (const auto& [box, values] : batch.erasures[row]) {
      const at::Tensor part = images[row].narrow(1, box.top, box.size.height).narrow(2, box.left, box.size.width);
      part.copy_(sent.narrow(0, offset, std::ssize(values)).view(part.sizes()));
      offset += std::ssize(values);
    }
  }
}

// The partner's weight at a pixel is a factor of its line times one of its column, in Mixup and CutMix alike.
at::Tensor DeviceTransform::mix(const LoadedBatch& batch, const at::Tensor& images) const {
  const std::int64_t count = batch.size(), height = images.size(2), width = images.size(3);
  const at::Tensor factors = at::zeros({count, height + width}, at::kFloat);
  std::vector<std::int64_t> rows(count);
  for (std::int64_t row = 0; row < count; ++row) {
    const Mix& mix = batch.partners[row].mix;
    const Box box = mix.box.value_or(Box{.size = {.height = height, .width = width}});
    float* lines = factors.mutable_data_ptr<float>() + (row * (height + width));
    std::fill_n(lines + box.top, box.size.height, mix.box ? 1 : static_cast<float>(mix.partner_share));
    std::fill_n(lines + height + box.left, box.size.width, 1.0F);
    rows[row] = batch.partners[row].row;
  }
  const at::Tensor sent = send(factors, device());
  const at::Tensor weights = sent.narrow(1, 0, height).unsqueeze(2).mul(sent.narrow(1, height, width).unsqueeze(1));
  const at::Tensor partners = images.index_select(0, send(at::tensor(rows, at::kLong), device()));
  return images.narrow(0, 0, count).lerp_(partners, weights.unsqueeze(1));
}

}  // namespace keel::data

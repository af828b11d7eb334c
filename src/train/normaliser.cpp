#include "train/normaliser.h"

#include <ATen/ops/tensor.h>

namespace keel::train {

Batch Normaliser::operator()(const data::LoadedBatch& loaded, std::int64_t update_size) const {
  const c10::Device device = finish_.device();
  Batch batch{.images = finish_(loaded),
              .labels = send(loaded.labels.narrow(0, 0, loaded.size()), device),
              .seeds = loaded.seeds.narrow(0, 0, loaded.size()),
              .update_size = update_size};
  if (loaded.partners.empty()) return batch;
  std::vector<std::int64_t> labels(loaded.size());
  std::vector<float> shares(loaded.size());
  for (std::int64_t row = 0; row < loaded.size(); ++row) {
    labels[row] = loaded.labels.const_data_ptr<std::int64_t>()[loaded.partners[row].row];
    shares[row] = static_cast<float>(loaded.partners[row].mix.partner_share);
  }
  batch.partner_labels = send(at::tensor(labels, at::kLong), device);
  batch.partner_shares = send(at::tensor(shares, at::kFloat), device);
  return batch;
}

}  // namespace keel::train

#include "train/tasks/task.h"

#include <ATen/ops/tensor.h>
#include <spdlog/fmt/fmt.h>

#include "train/tasks/classification.h"
#include "train/tasks/distillation.h"

namespace keel::train {

std::unique_ptr<Task> make_task(const config::Config& config, const dist::Group& group, const std::string& taught_by) {
  if (!config.settings().distill.teacher) return std::make_unique<ClassificationTask>();
  return make_distillation(config.settings(), std::make_unique<distill::Teacher>(config, group, taught_by));
}

void Task::resolve_multi_label(config::Config& config, bool multi_label, std::string_view owner) {
  const config::Origin* given = config.origin("model.multi_label");
  const bool is_typed = given != nullptr && given->kind == config::Origin::Kind::kCommandLine;
  if (is_typed && config.settings().model.multi_label != multi_label) {
    throw config.error(
        {.key = "model.multi_label",
         .cause = fmt::format("is {}, but {} {} for an image.", !multi_label, owner,
                              multi_label ? "has several labels" : "has just one label"),
         .fix = "Leave it out. data.label_separator says how to read a cell, and train.loss chooses the loss."});
  }
  config.replace({.model = {.multi_label = multi_label}}, {"model.multi_label"});
}

Batch Task::make_batch(const data::LoadedBatch& loaded, const data::DeviceTransform& transform,
                       std::int64_t update_size) const {
  // Mixup and CutMix happen here, in data/transforms/device_transform.cpp. data/sampler.cpp has drawn the partners.
  Batch batch{
      .images = transform(loaded), .seeds = loaded.seeds.narrow(0, 0, loaded.size()), .update_size = update_size};
  const c10::Device device = batch.images.device();
  batch.labels = send(loaded.labels.narrow(0, 0, loaded.size()), device);
  if (loaded.partners.empty()) return batch;
  std::vector<std::int64_t> rows(loaded.size());
  std::vector<float> shares(loaded.size());
  for (std::int64_t row = 0; row < loaded.size(); ++row) {
    rows[row] = loaded.partners[row].row;
    shares[row] = static_cast<float>(loaded.partners[row].mix.partner_share);
  }
  batch.partner_labels = send(loaded.labels.index_select(0, at::tensor(rows, at::kLong)), device);
  batch.partner_shares = send(at::tensor(shares, at::kFloat), device);
  return batch;
}

}  // namespace keel::train

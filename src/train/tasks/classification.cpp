#include "train/tasks/classification.h"

#include <spdlog/fmt/fmt.h>

namespace keel::train {

at::Tensor LabelObjective::loss(Backbone& model, const Batch& batch) {
  return label_loss(logits_to_train(model, batch, is_frozen_), batch, smoothing_);
}

at::Tensor logits_to_train(Backbone& model, const Batch& batch, bool is_frozen) {
  const at::Tensor embedding = [&] {
    const c10::AutoGradMode gradients(!is_frozen);
    return model.embed({.images = batch.images, .seeds = is_frozen ? at::Tensor() : batch.seeds});
  }();
  return model.classify(embedding).to(at::kFloat);
}

at::Tensor label_loss(const at::Tensor& logits, const Batch& batch, double smoothing) {
  constexpr std::int64_t kNoLabelIgnored = -100;
  if (!batch.partner_labels.defined()) {
    return at::cross_entropy_loss(logits, batch.labels, {}, at::Reduction::Sum, kNoLabelIgnored, smoothing) /
           batch.update_size;
  }
  const at::Tensor log_p = logits.log_softmax(1);
  const auto of = [&](const at::Tensor& labels) { return log_p.gather(1, labels.unsqueeze(1)).squeeze(1); };
  const at::Tensor mixed = of(batch.labels).lerp(of(batch.partner_labels), batch.partner_shares);
  return mixed.lerp(log_p.mean(1), smoothing).sum() / -batch.update_size;
}

data::TrainingData ClassificationTask::open_data(config::Config& config, const data::Provenance& history) {
  if (config.settings().data.ignore_labels) {
    throw config.error({.key = "data.ignore_labels",
                        .cause = "is true, and there is no teacher, so there is nothing to learn from.",
                        .fix = "Leave it out, or use keel distill with distill.teacher=WEIGHTS."});
  }
  data::TrainingData data = data::open_for_training(config, history);
  if (const std::int64_t classes = config.settings().model.classes.value_or(data.classes); classes < data.classes) {
    throw config.error({.key = "model.classes",
                        .cause = fmt::format("is {}, but the data has {} classes.", classes, data.classes),
                        .fix = "Use model.classes=null, which takes the number from the data."});
  }
  config.resolve_classes(data.classes);
  return data;
}

}  // namespace keel::train
